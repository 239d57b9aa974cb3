"""What `Database.session_context` returns. `src/context/` has the other half, and the reasons."""

from typing import Any

import datafusion
import pyarrow as pa

from fulmar._frames import giving_our_frames
from fulmar._native import Error, Result, _Bridge

_KINDS = {
    "udf": datafusion.ScalarUDF,
    "udaf": datafusion.AggregateUDF,
    "udwf": datafusion.WindowUDF,
}

# It changes no answer, and it merges the steps of a long frame, which could not otherwise cross.
_KEPT_RULE = "optimize_projections"


def _refusal(message: str) -> Error:
    error = Error(message)
    error.kind = "unsupported"
    return error


@giving_our_frames
class Context(datafusion.SessionContext):  # type: ignore[misc]
    """A `datafusion.SessionContext` whose SQL and data frames are planned and run by Fulmar."""

    def __init__(self, bridge: _Bridge) -> None:
        config = datafusion.SessionConfig().with_information_schema(True)
        config = config.with_default_catalog_and_schema("fulmar", "public")
        host = datafusion.SessionContext(config.with_create_default_catalog_and_schema(False))
        host = host.with_logical_extension_codec(bridge).with_physical_extension_codec(bridge)
        host.set_query_planner(bridge)
        host.register_catalog_provider("fulmar", bridge.catalog())
        for rule in bridge.stock_rules():
            if rule != _KEPT_RULE:
                host.remove_optimizer_rule(rule)
        known = {kind: set(getattr(host, f"{kind}s")()) for kind in _KINDS}
        for kind, name, capsule in bridge.functions():
            if name not in known[kind]:
                getattr(host, f"register_{kind}")(_KINDS[kind].from_pycapsule(capsule))
        self.ctx = host.ctx
        self._bridge = bridge
        self._queries = 0
        self._time_zone = ""
        self._follow_time_zone()

    def sql(
        self, query: str, options: Any = None, param_values: Any = None, **named_params: Any
    ) -> Any:
        """A data frame for a statement in Fulmar's SQL.

        A query runs each time that the frame is collected. Any other statement runs now.
        `param_values` is as `params` for `Database.sql`.
        """
        if named_params:
            raise _refusal(
                "text is not substituted into SQL here; pass values in param_values, and give a "
                "data frame a name with register_view"
            )
        outcome = self._bridge.sql(self, query, param_values, options is not None)
        self._follow_time_zone()
        if not isinstance(outcome, Result):
            frame = self.read_table(outcome)
        elif outcome.columns:
            rows = outcome.to_arrow()
            frame = self.read_batches(
                rows.to_batches() or [pa.RecordBatch.from_pylist([], rows.schema)]
            )
        else:
            return self.empty_table().limit(0)
        # Frames of one name could not be joined.
        self._queries += 1
        return frame.alias(f"query_{self._queries}")

    def table(self, name: str) -> Any:
        """A data frame for one of the database's tables or views, or one registered here."""
        self._follow_time_zone()
        return super().table(name)

    def register_udf(self, udf: Any) -> None:
        """Lets SQL call a scalar function, whose name must not be one of Fulmar's."""
        self._register("udf", udf)

    def register_udaf(self, udaf: Any) -> None:
        """As `register_udf`, for an aggregate function."""
        self._register("udaf", udaf)

    def register_udwf(self, udwf: Any) -> None:
        """As `register_udf`, for a window function."""
        self._register("udwf", udwf)

    def deregister_udf(self, name: str) -> None:
        """Undoes `register_udf`."""
        self._change_function("deregister_udf", name, name)

    def deregister_udaf(self, name: str) -> None:
        """Undoes `register_udaf`."""
        self._change_function("deregister_udaf", name, name)

    def deregister_udwf(self, name: str) -> None:
        """Undoes `register_udwf`."""
        self._change_function("deregister_udwf", name, name)

    def register_udtf(self, func: Any) -> None:
        """Refused, since Fulmar's SQL cannot call it."""
        raise _refusal("SQL cannot call your table functions here; register the table itself")

    def enable_url_table(self) -> "Context":
        """Fulmar's SQL can read a quoted path already."""
        return self

    def enable_spark_functions(self) -> None:
        """Refused, since they would replace Fulmar's."""
        raise _refusal("Spark's functions would replace Fulmar's; use a context of your own")

    def _register(self, kind: str, function: Any) -> None:
        self._change_function(f"register_{kind}", function.name, function)

    def _change_function(self, method: str, name: str, argument: Any) -> None:
        if self._bridge.has_function(name):
            raise _refusal(f"`{name}` is a built-in function; give yours another name")
        getattr(super(), method)(argument)
        self._bridge.take_functions(self)

    def _follow_time_zone(self) -> None:
        """DataFusion gives types to a frame's expressions, and some depend on the zone."""
        zone = self._bridge.time_zone()
        if zone != self._time_zone:
            super().sql(f"SET datafusion.execution.time_zone = '{zone}'")
            self._time_zone = zone

    def _encoded_table(self, name: str) -> bytes | None:
        """For the bridge."""
        try:
            frame = super().table(name)
        except KeyError:
            return None
        return bytes(frame.logical_plan().to_bytes(self))
