"""The type objects and constructors of PEP 249."""

import datetime as dt
from collections.abc import Callable

import pyarrow as pa
from pyarrow import types


class _Family:
    """Equal to each of a family of pyarrow's types, which are the codes in a description."""

    def __init__(self, *tests: Callable[[pa.DataType], bool]) -> None:
        self._tests = tests

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, pa.DataType):
            return self is other
        plain = other.value_type if types.is_dictionary(other) else other
        return any(test(plain) for test in self._tests)

    def __hash__(self) -> int:
        return id(self)


STRING = _Family(types.is_string, types.is_large_string, types.is_string_view)
BINARY = _Family(
    types.is_binary, types.is_large_binary, types.is_binary_view, types.is_fixed_size_binary
)
NUMBER = _Family(types.is_integer, types.is_floating, types.is_decimal)
DATETIME = _Family(types.is_temporal)
ROWID = _Family()

Binary = bytes
Date = dt.date
Time = dt.time
Timestamp = dt.datetime


def TimestampFromTicks(ticks: float) -> dt.datetime:
    return dt.datetime.fromtimestamp(ticks)


def DateFromTicks(ticks: float) -> dt.date:
    return TimestampFromTicks(ticks).date()


def TimeFromTicks(ticks: float) -> dt.time:
    return TimestampFromTicks(ticks).time()
