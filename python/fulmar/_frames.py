"""Data frames of Fulmar's context, which differ from DataFusion's in how they are shown and saved."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import datafusion

from fulmar._native import _result_of

_Class = TypeVar("_Class", bound=type)
_SHOWN_ROWS = 20


def giving_our_frames(cls: _Class) -> _Class:
    """Has each public method return a `Frame` where it would return a `DataFrame`."""

    def wrapped(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*arguments: Any, **options: Any) -> Any:
            given = method(*arguments, **options)
            if type(given) is not datafusion.DataFrame:
                return given
            frame = Frame(given.df)
            # It cannot run once its context is gone.
            frame._context = getattr(arguments[0], "_context", arguments[0])
            return frame

        return call

    for name in dir(cls):
        method = inspect.getattr_static(cls, name)
        if inspect.isfunction(method) and (name == "__getitem__" or not name.startswith("_")):
            setattr(cls, name, wrapped(method))
    return cls


def _writing_apart(write: Callable[..., None]) -> Callable[..., None]:
    """A file's format cannot cross to an FFI planner, so a stock context writes the rows."""

    @functools.wraps(write)
    def call(frame: Any, *arguments: Any, **options: Any) -> None:
        # More partitions would lose the rows' order.
        stock = datafusion.SessionContext(datafusion.SessionConfig().with_target_partitions(1))
        write(stock.from_arrow(frame.to_arrow_table()), *arguments, **options)

    return call


@giving_our_frames
class Frame(datafusion.DataFrame):  # type: ignore[misc]
    """A `datafusion.DataFrame` that Fulmar runs."""

    write_csv = _writing_apart(datafusion.DataFrame.write_csv)
    write_json = _writing_apart(datafusion.DataFrame.write_json)
    write_parquet = _writing_apart(datafusion.DataFrame.write_parquet)
    write_parquet_with_options = _writing_apart(datafusion.DataFrame.write_parquet_with_options)

    def _repr_html_(self) -> str:
        """DataFusion's would take the rows' text for markup."""
        rows = self.limit(_SHOWN_ROWS + 1).to_arrow_table()
        more = "<p>There are more rows.</p>" if len(rows) > _SHOWN_ROWS else ""
        return _result_of(rows.slice(0, _SHOWN_ROWS))._repr_html_() + more
