"""Sets a project apart from the others in a Dagster workspace, which has one history for all its code locations."""

import hashlib
import time

import dagster as dg
from dagster._core.scheduler.instigation import SensorInstigatorData

from karhutla_dq.errors import ConfigError
from karhutla_dq.project.project import Project

PROJECT_TAG = "karhutla/project"
_ALIVE_SECONDS = 300


def project_tag(project: Project) -> dict[str, str]:
    """By these a sensor finds its own project's runs, and never touches another's."""
    return {PROJECT_TAG: hashlib.sha256(bytes(project.root)).hexdigest()[:12]}


def require_sole_tenant(context: dg.SensorEvaluationContext) -> None:
    """A sensor of this name at work in another code location belongs to a project with the same asset keys."""
    here = context.code_location_origin
    for state in context.instance.all_instigator_state() if here else ():
        there, data = state.origin.location_name, state.instigator_data
        namesake = state.instigator_name == context.sensor_name and here and there != here.location_name
        ticked = isinstance(data, SensorInstigatorData) and data.last_tick_timestamp
        if namesake and ticked and state.is_running and time.time() - ticked < _ALIVE_SECONDS:
            raise ConfigError(
                f"The code location {there} has the same tenant as this one, so their assets and history would mix. "
                "Give each project its own `tenant` in config/project.yaml"
            )
