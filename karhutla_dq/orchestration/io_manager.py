"""Python assets that write frames to the warehouse, and read its tables."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import dagster as dg

from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName
from karhutla_dq.orchestration.assets import table_metadata
from karhutla_dq.orchestration.failures import without_row_values
from karhutla_dq.orchestration.keys import TableKeys, table_key
from karhutla_dq.orchestration.resources import WarehouseUser

if TYPE_CHECKING:
    import pyarrow as pa

_GATE = "karhutla/gate"
# By step, since one IO manager may load what another stores.
_snapshots_read: WeakKeyDictionary[object, dict[TableName, str]] = WeakKeyDictionary()


def table_input(
    table: str, *, gate: bool = False, tenant: str | None = None, io_manager_key: str = "warehouse"
) -> dg.AssetIn:
    """A table as an asset's input. With `gate`, the asset gets exactly the rows that were verified, or fails."""
    return dg.AssetIn(table_key(table, tenant), input_manager_key=io_manager_key, metadata={_GATE: gate})


class WarehouseIOManager(WarehouseUser, dg.ConfigurableIOManager):
    """Stores a pandas, Polars or Arrow frame as the table that the asset's key names, and loads tables as frames."""

    user: str = "loader"

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        from karhutla_dq.client.loading import load_data
        from karhutla_dq.protocol.origins import LoadClaim

        name = context.asset_key.to_user_string()
        with without_row_values(f"Storing {name}"):
            if context.has_asset_partitions:
                raise ConfigError(f"{name} is partitioned, and storing one partition would replace the whole table")
            if obj is None:
                raise ConfigError(f"{name} returned nothing. Return a frame, or annotate the asset with `-> None`")
            table = self.table_keys().table(context.asset_key)
            read = _snapshots_read.get(context.step_context, {})
            inputs = self._snapshots_behind(_upstream_tables(context, self.table_keys())) | read
            inputs.pop(table, None)
            state = load_data(self.connection, table, obj, claim=LoadClaim(inputs=inputs))
        context.add_output_metadata(table_metadata(state))

    def load_input(self, context: dg.InputContext) -> Any:
        with without_row_values(f"Reading {context.asset_key.to_user_string()}"):
            table = self.table_keys().table(context.asset_key)
            if context.has_asset_partitions:
                raise ConfigError(f"{table} is a partitioned asset, and only whole tables can be loaded")
            with self.gate([table]) if context.definition_metadata.get(_GATE) else nullcontext():
                before = self._snapshots_behind([table])
                rows = self.connection.query(f"SELECT * FROM {table.sql}").read_all()
            with suppress(dg.DagsterInvariantViolationError):  # A context that a test builds belongs to no step.
                # If the table changed meanwhile, the earlier snapshot stands, and the asset's table is stale.
                _snapshots_read[context.step_context] = before | _snapshots_read.get(context.step_context, {})
            return _as_annotated(rows, context.dagster_type.typing_type)

    def _snapshots_behind(self, tables: Sequence[TableName]) -> dict[TableName, str]:
        """The snapshot of each of these tables that exists, and of the tables behind those that are views."""
        from karhutla_dq.protocol.origins import DescribeLoads
        from karhutla_dq.protocol.upkeep import ListHiddenInputs

        views = self.connection.call(ListHiddenInputs(tables=list(tables))).views
        behind = [each for table in tables for each in views.get(table, [table])]
        described = self.connection.call(DescribeLoads(tables=behind)).tables
        return {each.table: each.snapshot_id for each in described if each.snapshot_id}


def _upstream_tables(context: dg.OutputContext, known: TableKeys) -> list[TableName]:
    """The nearest tables upstream of the asset, past any assets that are no tables."""
    graph, tables = context.step_context.job_def.asset_layer.asset_graph, []
    keys = list(graph.get(context.asset_key).parent_keys)
    for key in keys:  # It grows meanwhile.
        try:
            tables.append(known.table(key))
        except ConfigError:
            keys += graph.get(key).parent_keys - {*keys} if graph.has(key) else ()
    return tables


def _as_annotated(rows: "pa.Table", annotation: Any) -> Any:
    library = getattr(annotation, "__module__", "").partition(".")[0]
    if library == "pandas":
        return rows.to_pandas()
    return annotation(rows) if library == "polars" else rows
