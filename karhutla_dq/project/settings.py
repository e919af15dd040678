"""config/project.yaml: the settings of the whole project."""

import re
from datetime import timedelta
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator

from karhutla_dq.config_files import Duration
from karhutla_dq.strict import Strict


def _name(name: str) -> str:
    if len(name) > 40 or not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name):
        raise ValueError("use up to 40 small letters and digits, with single underscores between words")
    return name


class Settings(Strict):
    environment: Annotated[str, AfterValidator(_name)] | None = None
    """Such as production or uat. Each environment, and each tenant, signs with a key of its own."""
    tenant: Annotated[str, AfterValidator(_name)] | None = None
    """Sets the project apart from others in one Dagster workspace."""
    timezone: ZoneInfo = ZoneInfo("UTC")
    dq_max_age: Duration = timedelta(hours=26)
    sensor_interval: Duration = timedelta(seconds=30)
    """How often Dagster looks for changed tables and open gates."""
    expectation_modules: tuple[str, ...] = ()
    """Python modules that define the project's own GX expectation classes."""
    idle_timeout: Duration = timedelta(minutes=2)
    """How long a warehouse that a client started outlives its last call."""
