"""config/project.yaml"""

from datetime import timedelta
from zoneinfo import ZoneInfo

from karhutla_dq.project.files import Duration
from karhutla_dq.strict import Strict


class Settings(Strict):
    timezone: ZoneInfo = ZoneInfo("UTC")
    dq_max_age: Duration = timedelta(hours=26)
    expectation_modules: tuple[str, ...] = ()
    """Python modules that define the project's own GX expectation classes."""
    idle_timeout: Duration = timedelta(minutes=2)
    """How long a warehouse that a client started outlives its last call."""
