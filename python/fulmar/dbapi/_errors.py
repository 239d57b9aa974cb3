"""The exceptions of PEP 249."""

from collections.abc import Iterator
from contextlib import contextmanager

import fulmar


class Warning(Exception):
    """Never raised."""


class Error(fulmar.Error):
    """The base of the others. `kind` says what to do next."""


class InterfaceError(Error):
    """The connection or the cursor has been closed."""

    kind = "closed"


class DatabaseError(Error):
    """The database has refused a statement, or failed to run it."""


class DataError(DatabaseError):
    """A value is out of range or does not convert, or was divided by zero."""


class OperationalError(DatabaseError):
    """A limit, a conflict, another writer or the storage stood in the way."""


class IntegrityError(DatabaseError):
    """A column that is NOT NULL was given a null."""


class InternalError(DatabaseError):
    """The transaction has failed and must be rolled back, or Fulmar has a bug."""


class ProgrammingError(DatabaseError):
    """The statement or its parameters are wrong."""

    kind = "invalid"


class NotSupportedError(DatabaseError):
    """Fulmar does not do that."""


_BY_CAUSE: dict[str, type[Error]] = {
    "BadValue": DataError,
    "DivisionByZero": DataError,
    "OutOfRange": DataError,
    "NotNull": IntegrityError,
    "TransactionFailed": InternalError,
}
_BY_KIND: dict[str, type[Error]] = {
    "closed": InterfaceError,
    "internal": InternalError,
    "invalid": ProgrammingError,
    "unsupported": NotSupportedError,
}


@contextmanager
def translating_errors() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except fulmar.Error as error:
        by_kind = _BY_KIND.get(error.kind, OperationalError)
        translated = _BY_CAUSE.get(error._cause, by_kind)(*error.args)
        translated.kind = error.kind
        raise translated from error.__cause__
