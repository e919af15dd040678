"""Python assets that write frames to the warehouse, and read its tables."""

from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import dagster as dg

from karhutla_dq.errors import ConfigError
from karhutla_dq.orchestration.assets import table_metadata
from karhutla_dq.orchestration.failures import without_row_values
from karhutla_dq.orchestration.keys import table_key, table_of
from karhutla_dq.orchestration.resources import WarehouseUser

if TYPE_CHECKING:
    import pyarrow as pa

_GATE = "karhutla/gate"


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

        name = context.asset_key.to_user_string()
        with without_row_values(f"Storing {name}"):
            if context.has_asset_partitions:
                raise ConfigError(f"{name} is partitioned, and storing one partition would replace the whole table")
            if obj is None:
                raise ConfigError(f"{name} returned nothing. Return a frame, or annotate the asset with `-> None`")
            state = load_data(self.connection, table_of(context.asset_key), obj)
        context.add_output_metadata(table_metadata(state))

    def load_input(self, context: dg.InputContext) -> Any:
        with without_row_values(f"Reading {context.asset_key.to_user_string()}"):
            table = table_of(context.asset_key)
            if context.has_asset_partitions:
                raise ConfigError(f"{table} is a partitioned asset, and only whole tables can be loaded")
            with self.gate([table]) if context.definition_metadata.get(_GATE) else nullcontext():
                rows = self.connection.query(f"SELECT * FROM {table.sql}").read_all()
            return _as_annotated(rows, context.dagster_type.typing_type)


def _as_annotated(rows: "pa.Table", annotation: Any) -> Any:
    library = getattr(annotation, "__module__", "").partition(".")[0]
    if library == "pandas":
        return rows.to_pandas()
    return annotation(rows) if library == "polars" else rows
