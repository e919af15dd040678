"""A project as Dagster assets and asset checks, and the parts that an existing Dagster project can borrow.

Each name is imported at first use, so that a `run` with nothing to do never loads Dagster.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from karhutla_dq.orchestration.build import build_definitions
    from karhutla_dq.orchestration.component import KarhutlaProjectComponent
    from karhutla_dq.orchestration.duckdb_checks import build_duckdb_checks
    from karhutla_dq.orchestration.io_manager import WarehouseIOManager, table_input
    from karhutla_dq.orchestration.keys import report_key, table_key
    from karhutla_dq.orchestration.resources import Loader, Reporter, Verifier

_MODULES = {
    "KarhutlaProjectComponent": "component",
    "Loader": "resources",
    "Reporter": "resources",
    "Verifier": "resources",
    "WarehouseIOManager": "io_manager",
    "build_definitions": "build",
    "build_duckdb_checks": "duckdb_checks",
    "report_key": "keys",
    "table_input": "io_manager",
    "table_key": "keys",
}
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


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    """Dagster looks through a module's names for its components."""
    return sorted({*globals(), *__all__})
