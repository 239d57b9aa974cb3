"""Connections, and the transactions that they begin."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike

import fulmar
from fulmar._native import _tag_of
from fulmar.dbapi._cursor import Cursor, Parameters
from fulmar.dbapi._errors import InterfaceError, translating_errors

# The first words of the statements that begin a transaction. A connection that only reads has none
# open, so it sees new rows. Some kinds of ALTER cannot run in one.
_WRITES = {"COPY", "CREATE", "DELETE", "DROP", "INSERT", "TRUNCATE", "UPDATE"}


def connect(
    database: str | PathLike[str] | fulmar.Database,
    settings: Mapping[str, str | int | float | bool] | None = None,
    *,
    autocommit: bool = False,
) -> Connection:
    """Connects to the database in a folder or a bucket, or to one that is open already.

    Connections to one open `fulmar.Database` can all write, each in its own transaction.
    """
    with translating_errors():
        if not isinstance(database, fulmar.Database):
            return Connection(fulmar.connect(database, settings), True, autocommit)
        if settings:
            raise TypeError("the database is open already; use SET, or give it these when opening")
        return Connection(database._session(), False, autocommit)


class Connection:
    """Unless `autocommit` is set, a write begins a transaction, which `commit` must end."""

    def __init__(self, database: fulmar.Database, is_owner: bool, autocommit: bool) -> None:
        self._database: fulmar.Database | None = database
        self._is_owner = is_owner
        self._autocommit = autocommit

    @property
    def autocommit(self) -> bool:
        return self._autocommit

    @autocommit.setter
    def autocommit(self, is_on: bool) -> None:
        if is_on and not self._autocommit and self.in_transaction:
            raise InterfaceError("a transaction is open; commit or roll back first")
        self._autocommit = is_on

    @property
    def in_transaction(self) -> bool:
        return self._open().in_transaction

    def cursor(self) -> Cursor:
        self._open()
        return Cursor(self)

    def execute(self, operation: str, parameters: Parameters | None = None) -> Cursor:
        """Runs a statement in a new cursor."""
        return self.cursor().execute(operation, parameters)

    def commit(self) -> None:
        if self.in_transaction:
            self._run("COMMIT")

    def rollback(self) -> None:
        if self.in_transaction:
            self._run("ROLLBACK")

    def close(self) -> None:
        """Rolls back what has not been committed."""
        database, self._database = self._database, None
        if database is None:
            return
        with translating_errors():
            try:
                if database.in_transaction:
                    database.sql("ROLLBACK")
            finally:
                if self._is_owner:
                    database.close()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """Commits unless the block raised an exception, and closes."""
        try:
            if failure is None and self._database is not None:
                self.commit()
        finally:
            self.close()

    def _open(self) -> fulmar.Database:
        if self._database is None:
            raise InterfaceError("the connection is closed; connect again")
        return self._database

    def _run(self, operation: str, parameters: Parameters | None = None) -> fulmar.Result:
        database = self._open()
        with translating_errors():
            may_begin = not (self.autocommit or database.in_transaction)
            if may_begin and _tag_of(operation).split()[0] in _WRITES:
                database.sql("BEGIN")
            return database.sql(operation, parameters)

    @contextmanager
    def _all_or_none(self) -> Iterator[None]:
        """If the block fails, none of its statements can be committed."""
        if self.in_transaction:
            self._run("SAVEPOINT executemany")
            undo, finish = ["ROLLBACK TO executemany", "RELEASE executemany"], "RELEASE executemany"
        else:
            self._run("BEGIN")
            undo, finish = ["ROLLBACK"], "COMMIT" if self.autocommit else ""
        try:
            yield
        except BaseException:
            for statement in undo:
                self._run(statement)
            raise
        if finish:
            self._run(finish)
