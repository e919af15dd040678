"""Where Dagster keeps its history. `run` and `dev` share it, so the UI shows the runs of both."""

from pathlib import Path

from karhutla_dq.environment import DAGSTER_HOME
from karhutla_dq.errors import ConfigError
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.address import private_folder

_SETTINGS = "telemetry:\n  enabled: false\nnux:\n  enabled: false\n"


def dagster_home(project: Project) -> Path:
    """The user's own DAGSTER_HOME, or else one in the project's state."""
    if own := DAGSTER_HOME.value:
        home = Path(own).expanduser().resolve()
        if not home.is_dir():
            raise ConfigError(f"DAGSTER_HOME is {own}, which is not a folder. Create it, or unset DAGSTER_HOME")
        return home
    settings = private_folder(project, "dagster") / "dagster.yaml"
    if not settings.exists():
        settings.write_text(_SETTINGS)
    return settings.parent
