"""Sets a project apart from the others in a Dagster workspace, which has one history for all its code locations."""

import hashlib
import time

import dagster as dg

from karhutla_dq.errors import ConfigError
from karhutla_dq.project.project import Project

PROJECT_TAG = "karhutla/project"
_ALIVE_SECONDS = 300


def project_tag(project: Project) -> dict[str, str]:
    """The tag that marks a run as this project's, so that its sensors never touch another project's runs."""
    return {PROJECT_TAG: hashlib.sha256(bytes(project.root)).hexdigest()[:12]}


def require_sole_tenant(context: dg.SensorEvaluationContext) -> None:
    """Raises if another code location runs a sensor of this name, since its project has the same asset keys."""
    here = context.code_location_origin
    for state in context.instance.all_instigator_state() if here else ():
        there, data = state.origin.location_name, state.instigator_data
        namesake = state.instigator_name == context.sensor_name and here and there != here.location_name
        ticked = getattr(data, "last_tick_timestamp", None)  # A schedule has none.
        if namesake and ticked and state.is_running and time.time() - ticked < _ALIVE_SECONDS:
            raise ConfigError(
                f"The code location {there} has the same tenant as this one, so their assets and history would mix. "
                "Give each project its own `tenant` in config/project.yaml"
            )
