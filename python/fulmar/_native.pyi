from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, final

import pandas
import polars
import pyarrow
from typing_extensions import Self

from fulmar._inserted import Inserted

__version__: str

class _ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...

class _ArrowArray(Protocol):
    def __arrow_c_array__(self, requested_schema: Any = None) -> tuple[object, object]: ...

class Error(Exception):
    kind: Literal[
        "invalid",
        "unsupported",
        "exhausted",
        "unavailable",
        "conflict",
        "version_expired",
        "cancelled",
        "locked",
        "in_doubt",
        "damaged",
        "closed",
        "internal",
    ]

def connect(
    path: str | PathLike[str], settings: Mapping[str, str | int | float | bool] | None = None
) -> Database: ...

@final
class Database:
    def sql(
        self, text: str, params: Sequence[object] | Mapping[str, object] | None = None
    ) -> Result: ...
    def insert(
        self,
        table: str,
        data: _ArrowStream | _ArrowArray | dict[str, Any] | list[Any],
        *,
        idempotency_key: str | None = None,
    ) -> Inserted: ...
    def table(self, name: str, *, version: int | None = None) -> Table: ...
    def catalog(self) -> Catalog: ...
    def verify(self, *, quick: bool = False) -> dict[str, Any]: ...
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

@final
class Result:
    @property
    def columns(self) -> list[str]: ...
    @property
    def is_repeat(self) -> bool: ...
    def __len__(self) -> int: ...
    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...
    def to_arrow(self) -> pyarrow.Table: ...
    def to_pandas(self) -> pandas.DataFrame: ...
    def to_polars(self) -> polars.DataFrame: ...
    def fetchall(self) -> list[tuple[Any, ...]]: ...

@final
class Table:
    def __datafusion_table_provider__(self, session: Any) -> object: ...

@final
class Catalog:
    def __datafusion_catalog_provider__(self, session: Any) -> object: ...
