"""Sets a project apart from the others in a Dagster workspace, which has one history for all its code locations."""

import hashlib
import time
from collections.abc import Sequence
from typing import TypeVar

import dagster as dg
from dagster._core.scheduler.instigation import SensorInstigatorData

from karhutla_dq.errors import ConfigError
from karhutla_dq.orchestration.keys import own_key
from karhutla_dq.project.checkpoints import TENANT_TAG
from karhutla_dq.project.project import Project

PROJECT_TAG = "karhutla/project"
_ALIVE_SECONDS = 300

Assets = TypeVar("Assets", bound=dg.AssetsDefinition)


def under_tenant(tenant: str | None, assets: Sequence[Assets]) -> list[Assets]:
    """With the tenant's name before every key: their own, their checks' and those that they depend on."""
    if not tenant:
        return list(assets)

    def moved(asset: Assets) -> Assets:
        keys = {*asset.keys, *asset.dependency_keys, *(check.asset_key for check in asset.check_keys)}
        return asset.with_attributes(asset_key_replacements={key: own_key(tenant, key) for key in keys})  # type: ignore[return-value]

    return list(map(moved, assets))


def project_tags(project: Project, tenant: str | None) -> dict[str, str]:
    """By these a sensor finds its own project's runs, and never touches another's."""
    folder = hashlib.sha256(bytes(project.root)).hexdigest()[:12]
    return {PROJECT_TAG: folder} | ({TENANT_TAG: tenant} if tenant else {})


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
