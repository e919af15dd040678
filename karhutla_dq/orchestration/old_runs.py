"""Removes a project's old runs from Dagster's history."""

import shutil
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import dagster as dg

from karhutla_dq.orchestration.execution import _instance
from karhutla_dq.orchestration.home import dagster_home
from karhutla_dq.orchestration.tenants import project_tag
from karhutla_dq.project.project import Project

_FINISHED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]


def prune_runs(project: Project, cutoff: datetime, *, dry_run: bool) -> int:
    """Gives their number. In a DAGSTER_HOME of the user's own, only runs that carry this project's tag count."""
    tags = None if dagster_home(project).is_relative_to(project.state) else project_tag(project)
    with _instance(project) as instance:
        old = set(instance.get_run_ids(dg.RunsFilter(statuses=_FINISHED, updated_before=cutoff, tags=tags)))
        old -= set(_runs_that_assets_show(instance))
        for run_id in () if dry_run else old:
            instance.delete_run(run_id)
            shutil.rmtree(Path(instance.storage_directory(), run_id), ignore_errors=True)
            # On SQLite, each run has a file of its own, which Dagster empties and leaves.
            if path_of := getattr(instance.event_log_storage, "path_for_shard", None):
                for ending in ("", "-wal", "-shm"):
                    Path(path_of(run_id) + ending).unlink(missing_ok=True)
    return len(old)


def _runs_that_assets_show(instance: dg.DagsterInstance) -> Iterator[str]:
    """Without its latest materialization or observation, an asset would look as if it had never run."""
    for key in instance.all_asset_keys():
        for fetch in (instance.fetch_materializations, instance.fetch_observations):
            yield from (record.run_id for record in fetch(key, limit=1).records)
