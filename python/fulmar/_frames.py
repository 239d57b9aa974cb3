"""Data frames of Fulmar's context, which differ from DataFusion's only in how they write files."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import datafusion

_Class = TypeVar("_Class", bound=type)


def giving_our_frames(cls: _Class) -> _Class:
    """Has each public method return a `Frame` where it would return a `DataFrame`."""

    def wrapped(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*arguments: Any, **options: Any) -> Any:
            given = method(*arguments, **options)
            return Frame(given.df) if type(given) is datafusion.DataFrame else given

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
        write(datafusion.SessionContext().from_arrow(frame.to_arrow_table()), *arguments, **options)

    return call


@giving_our_frames
class Frame(datafusion.DataFrame):  # type: ignore[misc]
    """A `datafusion.DataFrame` that Fulmar runs."""

    write_csv = _writing_apart(datafusion.DataFrame.write_csv)
    write_json = _writing_apart(datafusion.DataFrame.write_json)
    write_parquet = _writing_apart(datafusion.DataFrame.write_parquet)
    write_parquet_with_options = _writing_apart(datafusion.DataFrame.write_parquet_with_options)
