"""Cursors."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from fulmar.dbapi._errors import InterfaceError, ProgrammingError

if TYPE_CHECKING:
    from fulmar.dbapi._connection import Connection

Parameters = Sequence[object] | Mapping[str, object]
Row = tuple[Any, ...]

_NAME = r'(?:\w+|"(?:[^"]|"")*")'
_PLAIN_INSERT = re.compile(
    rf"(?P<opening>\s*INSERT\s+INTO\s+{_NAME}(?:\.{_NAME})*"
    rf"(?:\s*\(\s*{_NAME}(?:\s*,\s*{_NAME})*\s*\))?\s*\bVALUES\s*)"
    r"(?P<row>\(\s*\?(?:\s*,\s*\?)*\s*\))\s*(?:;\s*)?",
    re.IGNORECASE,
)
_PARAMETERS_A_STATEMENT = 4096
_ROWS_CONVERTED_AT_ONCE = 1024


class Column(NamedTuple):
    """One item of `Cursor.description`."""

    name: str
    type_code: pa.DataType
    display_size: None
    internal_size: None
    precision: int | None
    scale: int | None
    null_ok: bool


class Cursor:
    """Runs statements. It holds a result as Arrow, and makes tuples as they are fetched."""

    lastrowid = None

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.arraysize = 1
        self.description: list[Column] | None = None
        self.rowcount = -1
        self._rows: Iterator[Row] | None = None
        self._is_closed = False

    def execute(self, operation: str, parameters: Parameters | None = None) -> Cursor:
        """`parameters` is a sequence for `?` or `$1`, or a mapping for `$name`."""
        self._start()
        result = self.connection._run(operation, parameters)
        if result.rows_changed is not None:
            self.rowcount = result.rows_changed
        elif result.columns:
            table = result.to_arrow()
            self.description = [_described(field) for field in table.schema]
            self.rowcount, self._rows = len(table), _rows_of(table)
        return self

    def executemany(self, operation: str, seq_of_parameters: Iterable[Parameters]) -> Cursor:
        """Runs a statement for each set of parameters: for all of them, or for none."""
        self._start()
        with self.connection._all_or_none():
            runs = _runs(operation, iter(seq_of_parameters))
            rowcount = sum(self.connection._run(*run).rows_changed or 0 for run in runs)
        self.rowcount = rowcount
        return self

    def fetchone(self) -> Row | None:
        return next(self._result(), None)

    def fetchmany(self, size: int | None = None) -> list[Row]:
        return list(islice(self._result(), self.arraysize if size is None else size))

    def fetchall(self) -> list[Row]:
        return list(self._result())

    def setinputsizes(self, sizes: object) -> None:
        """Does nothing."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """Does nothing."""

    def close(self) -> None:
        self._is_closed, self._rows = True, None

    def __iter__(self) -> Cursor:
        return self

    def __next__(self) -> Row:
        return next(self._result())

    def __enter__(self) -> Cursor:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_open(self) -> None:
        self.connection._open()
        if self._is_closed:
            raise InterfaceError("the cursor is closed; make another")

    def _start(self) -> None:
        self._check_open()
        self.description, self.rowcount, self._rows = None, -1, None

    def _result(self) -> Iterator[Row]:
        self._check_open()
        if self._rows is None:
            raise ProgrammingError("there are no rows to fetch; execute a query first")
        return self._rows


def _described(field: pa.Field) -> Column:
    precision, scale = (getattr(field.type, name, None) for name in ("precision", "scale"))
    return Column(field.name, field.type, None, None, precision, scale, field.nullable)


def _rows_of(table: pa.Table) -> Iterator[Row]:
    for batch in table.to_batches(_ROWS_CONVERTED_AT_ONCE):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _runs(operation: str, rows: Iterator[Parameters]) -> Iterator[tuple[str, Parameters]]:
    """The statements to run. A plain INSERT takes many rows at a time."""
    insert = _PLAIN_INSERT.fullmatch(operation)
    if insert is None:
        yield from ((operation, row) for row in rows)
        return
    width = insert["row"].count("?")
    while some := list(islice(rows, max(1, _PARAMETERS_A_STATEMENT // width))):
        if all(isinstance(row, tuple | list) and len(row) == width for row in some):
            values = [value for row in some for value in row]
            yield insert["opening"] + ",".join([insert["row"]] * len(some)), values
        else:
            yield from ((operation, row) for row in some)
