"""No report leaves on data that nobody verified."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from karhutla_dq.errors import ConfigError, DataError, KarhutlaError, Refused, SuiteError

if TYPE_CHECKING:
    from karhutla_dq.client.client import Client
    from karhutla_dq.engine.local import validate
    from karhutla_dq.rules.results import Validation

__all__ = ["Client", "ConfigError", "DataError", "KarhutlaError", "Refused", "SuiteError", "Validation", "validate"]

# GX and Dagster report usage unless told not to. A user's own setting wins.
os.environ.setdefault("GX_ANALYTICS_ENABLED", "false")
os.environ.setdefault("DAGSTER_DISABLE_TELEMETRY", "1")

# Imported on first use, so that `--help` and the server load only what they need.
_HOMES = {"Client": "client.client", "Validation": "rules.results", "validate": "engine.local"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
