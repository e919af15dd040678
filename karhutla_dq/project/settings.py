"""config/project.yaml: the settings of the whole project."""

import re
from datetime import timedelta
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator

from karhutla_dq.config_files import Duration
from karhutla_dq.formats.dbt.config import DbtConfig
from karhutla_dq.strict import Strict


def _name(name: str) -> str:
    if len(name) > 40 or not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name):
        raise ValueError("use up to 40 small letters and digits, with single underscores between words")
    return name


class Settings(Strict):
    """The settings of the whole project."""

    environment: Annotated[str, AfterValidator(_name)] | None = None
    """A name such as `production` or `uat`, in up to 40 small letters, digits and underscores. Each environment signs
    with a key of its own."""
    tenant: Annotated[str, AfterValidator(_name)] | None = None
    """A name, written like `environment`, that sets the project apart from others in one Dagster workspace. Each tenant
    signs with a key of its own too."""
    timezone: ZoneInfo = ZoneInfo("UTC")
    """The time zone in which the project's days begin and end."""
    dq_max_age: Duration = timedelta(hours=26)
    """The age of the oldest validation that the gate accepts. `0` turns the gate off, and each report's manifest then
    says so."""
    sensor_interval: Duration = timedelta(seconds=30)
    """How often Dagster looks for changed tables and for reports that can be issued."""
    expectation_modules: tuple[str, ...] = ()
    """The Python modules that define the project's own Great Expectations classes."""
    dbt: DbtConfig | None = None
    """A dbt project, whose tables, tests and graph become part of this one."""
    idle_timeout: Duration = timedelta(minutes=2)
    """A warehouse that a command started stops after this long with no call. It reads this when it starts."""
