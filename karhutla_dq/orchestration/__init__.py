"""A project as Dagster assets and asset checks, and the parts that an existing Dagster project can borrow."""

from karhutla_dq.orchestration.build import build_definitions
from karhutla_dq.orchestration.component import KarhutlaProjectComponent
from karhutla_dq.orchestration.duckdb_checks import build_duckdb_checks
from karhutla_dq.orchestration.io_manager import WarehouseIOManager, table_input
from karhutla_dq.orchestration.keys import report_key, table_key
from karhutla_dq.orchestration.resources import Loader, Reporter, Verifier

__all__ = [
    "KarhutlaProjectComponent",
    "Loader",
    "Reporter",
    "Verifier",
    "WarehouseIOManager",
    "build_definitions",
    "build_duckdb_checks",
    "report_key",
    "table_input",
    "table_key",
]
