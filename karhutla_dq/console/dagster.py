"""Dagster, through its GraphQL API: it runs the checkpoints, and keeps their history."""

import json
import logging
import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal
from urllib.parse import quote
from uuid import UUID

from karhutla_dq.console.dagster_api import FAULT, DagsterApi
from karhutla_dq.errors import DataError
from karhutla_dq.names import TableName
from karhutla_dq.orchestration.keys import TableKeys, report_key
from karhutla_dq.project.checkpoints import BATCHES_TAG, CHECKPOINT_TAG, job_name, tenant_name
from karhutla_dq.project.project import Project

LAUNCHED_BY_TAG = "karhutla/launched_by"

RunStatus = Literal["pending", "claimed", "success", "failed"]
_STATUSES: dict[str, RunStatus] = {
    "QUEUED": "pending",
    "NOT_STARTED": "pending",
    "SUCCESS": "success",
    "FAILURE": "failed",
    "CANCELED": "failed",
}
_RUN = "runId status creationTime tags { key value }"
_RUNS = f"{FAULT} ... on Runs {{ results {{ {_RUN} }} }}"
_WORK_SECONDS = 300
_SEARCHED_AT_ONCE = 200

log = logging.getLogger("karhutla_dq.console")


@dataclass(frozen=True)
class Run:
    run_id: str
    status: RunStatus
    created_at: datetime
    launched_by: str | None
    batches: str | None
    dagster_url: str
    cancelled: bool
    """Its status is then `failed`."""


@dataclass(frozen=True)
class LoadedSchedule:
    cron: str
    is_on: bool
    next_tick: float | None


class Dagster:
    def __init__(self, project: Project, url: str | None) -> None:
        self._project = project
        self.url = url and url.rstrip("/")
        self._api = DagsterApi(self.url)
        self._new_schedules: set[str] = set()
        self._reloading = threading.Lock()
        self._stale = False

    def link(self, asset: TableName | str) -> str:
        """The address of a table's or a report's page in Dagster. A report is given by its name."""
        tenant = self._project.settings.tenant
        key = TableKeys(self._project, tenant).of(asset) if isinstance(asset, TableName) else report_key(asset, tenant)
        return f"{self.url}/assets/{'/'.join(map(quote, key.path))}"

    def last_whole_runs(self, since: Mapping[str, datetime]) -> dict[str, Run]:
        """For each of these checkpoints, its latest run on no batches, if there is one after the given time."""
        found = {}
        for name, latest in self._latest(since).items():
            runs, start = [latest], since[name]
            while runs and all(run.batches for run in runs) and runs[-1].created_at >= start:
                runs = self.runs(name, _SEARCHED_AT_ONCE, before=runs[-1].run_id)
            if run := next((run for run in runs if not run.batches and run.created_at >= start), None):
                found[name] = run
        return found

    def schedules(self) -> dict[str, LoadedSchedule]:
        """The schedules that Dagster has loaded, by job. They differ from edited files until it reloads."""
        fields = "pipelineName cronSchedule scheduleState { status } futureTicks(limit: 1) { results { timestamp } }"
        found = (each for ours in self._repositories(f"schedules {{ {fields} }}") for each in ours["schedules"])
        return {
            each["pipelineName"]: LoadedSchedule(
                each["cronSchedule"],
                each["scheduleState"]["status"] == "RUNNING",
                next((tick["timestamp"] for tick in each["futureTicks"]["results"]), None),
            )
            for each in found
        }

    def runs(
        self, checkpoint: str, limit: int = 50, run_id: str | None = None, before: UUID | str | None = None
    ) -> list[Run]:
        """A checkpoint's runs, newest first, from the one after the id `before`. A deleted checkpoint keeps them."""
        query = f"""query($only: RunsFilter, $limit: Int, $before: String) {{
            runsOrError(filter: $only, limit: $limit, cursor: $before) {{ {_RUNS} }} }}"""
        only = {"pipelineName": job_name(self._project, checkpoint), "runIds": [run_id] if run_id else None}
        return list(
            map(self._run, self._api.ask(query, only=only, limit=limit, before=before and str(before))["results"])
        )

    def deleted(self, existing: Collection[str]) -> list[str]:
        """The checkpoints that have runs, and are not among these."""
        query = f"""query($keys: [String!]) {{
            runTagsOrError(tagKeys: $keys) {{ {FAULT} ... on RunTags {{ tags {{ values }} }} }} }}"""
        named = {name for tag in self._api.ask(query, keys=[CHECKPOINT_TAG])["tags"] for name in tag["values"]}
        # The tag's values are those of all tenants, and a job's name is ours alone.
        return list(self._latest(sorted(named - {*existing})))

    def _latest(self, checkpoints: Collection[str]) -> dict[str, Run]:
        """The latest run of each that has one. A job's own list of runs would lack those that the command made."""
        jobs = (json.dumps(job_name(self._project, name)) for name in checkpoints)
        fields = " ".join(
            f"job{at}: runsOrError(filter: {{ pipelineName: {job} }}, limit: 1) {{ {_RUNS} }}"
            for at, job in enumerate(jobs)
        )
        answers = zip(checkpoints, self._api.ask_several(f"{{ {fields} }}") if fields else (), strict=True)
        return {name: self._run(run) for name, answer in answers for run in answer["results"]}

    def locate(self, checkpoint: str) -> dict[str, str]:
        """Finds a checkpoint's job, for `launch`. Reloads Dagster first if the file is newer than what it knows."""
        job = job_name(self._project, checkpoint)
        with self._reloading:
            if self._stale or not (found := self._holding(job)):
                self._reload()
                found = self._holding(job)
        if not found:
            raise DataError(f"The Dagster at {self.url} has no job {job}. Check that it loads this project's folder.")
        return found[0]

    def launch(self, job: dict[str, str], checkpoint: str, identity: str, batches: str | None) -> Run:
        tags = {CHECKPOINT_TAG: checkpoint, LAUNCHED_BY_TAG: identity, BATCHES_TAG: batches}
        metadata = {"tags": [{"key": key, "value": value} for key, value in tags.items() if value]}
        query = f"""mutation($run: ExecutionParams!) {{
            launchRun(executionParams: $run) {{ {FAULT} ... on LaunchRunSuccess {{ run {{ {_RUN} }} }} }} }}"""
        launched = self._api.ask(query, _WORK_SECONDS, run={"selector": job, "executionMetadata": metadata})
        if "run" not in launched:
            raise DataError(f"Dagster did not launch the run ({launched['__typename']}). Try it in Dagster's UI.")
        return self._run(launched["run"])

    def reload_soon(self, newly_scheduled: str | None = None) -> None:
        """Reloads Dagster in the background, so that an edit need not wait for it.

        Dagster remembers by its name that a schedule was turned off. That of `newly_scheduled` is turned on again.
        """

        def reload() -> None:
            try:
                with self._reloading:
                    if self._stale:  # One reload serves all the edits before it.
                        self._reload()
            except DataError as error:
                log.warning("A checkpoint was saved, but Dagster has not loaded it. %s", error)

        if self.url:
            if newly_scheduled:
                self._new_schedules.add(job_name(self._project, newly_scheduled))
            self._stale = True
            threading.Thread(target=reload, daemon=True).start()

    def _reload(self) -> None:
        """Reloads this project's code locations, or all of them if ours failed to load and cannot be told apart."""
        query = f"mutation($name: String!) {{ reloadRepositoryLocation(repositoryLocationName: $name) {{ {FAULT} }} }}"
        locations = {ours["location"]["name"] for ours in self._repositories("")}
        self._stale = False
        for name in locations:
            self._api.ask(query, _WORK_SECONDS, name=name)
        if not locations:
            self._api.ask(f"mutation {{ reloadWorkspace {{ {FAULT} }} }}", _WORK_SECONDS)
        self._start_new_schedules()

    def _start_new_schedules(self) -> None:
        """Dagster's reset would not do: it then launches the last tick that has passed."""
        query = f"mutation($which: ScheduleSelector!) {{ startSchedule(scheduleSelector: $which) {{ {FAULT} }} }}"
        fields = "schedules { name pipelineName scheduleState { status } }"
        for ours in self._repositories(fields) if self._new_schedules else ():
            for schedule in (each for each in ours["schedules"] if each["pipelineName"] in self._new_schedules):
                if schedule["scheduleState"]["status"] != "RUNNING":
                    self._api.ask(query, which=_selector(ours) | {"scheduleName": schedule["name"]})
                self._new_schedules.discard(schedule["pipelineName"])

    def _holding(self, job: str) -> list[dict[str, str]]:
        return [
            _selector(ours) | {"jobName": job}
            for ours in self._repositories("jobs { name }")
            if {"name": job} in ours["jobs"]
        ]

    def _repositories(self, fields: str) -> list[dict[str, Any]]:
        """The repositories that hold this tenant's checkpoints, known by the sensor that comes with them."""
        query = f"""{{ repositoriesOrError {{ {FAULT}
            ... on RepositoryConnection {{ nodes {{ name location {{ name }} sensors {{ name }} {fields} }} }} }} }}"""
        sensor = {"name": tenant_name(self._project, "watch_checkpoint_files")}
        return [each for each in self._api.ask(query)["nodes"] if sensor in each["sensors"]]

    def _run(self, run: dict[str, Any]) -> Run:
        tags = {tag["key"]: tag["value"] for tag in run["tags"]}
        return Run(
            run_id=run["runId"],
            status=_STATUSES.get(run["status"], "claimed"),
            created_at=datetime.fromtimestamp(run["creationTime"], UTC),
            launched_by=tags.get(LAUNCHED_BY_TAG) or ("schedule" if "dagster/schedule_name" in tags else None),
            batches=tags.get(BATCHES_TAG) or tags.get("dagster/partition"),
            dagster_url=f"{self.url}/runs/{quote(run['runId'])}",
            cancelled=run["status"] == "CANCELED",
        )


def _selector(repository: dict[str, Any]) -> dict[str, str]:
    return {"repositoryLocationName": repository["location"]["name"], "repositoryName": repository["name"]}
