"""Dagster, through its GraphQL API: it runs the checkpoints, and keeps their history."""

import json
import logging
import threading
from dataclasses import dataclass
from datetime import UTC, datetime
from http.client import HTTPException
from typing import Any, Literal
from urllib.parse import quote, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

from karhutla_dq.errors import DataError
from karhutla_dq.names import TableName
from karhutla_dq.orchestration.keys import own_key, report_key, table_key
from karhutla_dq.project.checkpoints import BATCHES_TAG, CHECKPOINT_TAG, job_name, tenant_name
from karhutla_dq.project.identity import is_loopback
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
_FAULT = "__typename ... on Error { message }"
_ASK_SECONDS, _WORK_SECONDS = 20, 300
_ADVICE = "Start both with `karhutla-dq dev`, or give `console` the address of Dagster's UI with `--dagster-url`."

log = logging.getLogger("karhutla_dq.console")


@dataclass(frozen=True)
class Run:
    run_id: str
    status: RunStatus
    created_at: datetime
    launched_by: str | None
    batches: str | None
    dagster_url: str


class Dagster:
    def __init__(self, project: Project, url: str | None) -> None:
        self._project = project
        self.url = url and url.rstrip("/")
        self._reloading = threading.Lock()
        self._stale = False

    def link(self, asset: TableName | str) -> str:
        """The address of a table's or a report's page in Dagster. A report is given by its name."""
        key = table_key(asset) if isinstance(asset, TableName) else report_key(asset)
        return f"{self.url}/assets/{'/'.join(map(quote, own_key(self._project.settings.tenant, key).path))}"

    def last_runs(self) -> dict[str, Run | None]:
        """The latest run of each job that Dagster has loaded, by the job's name."""
        jobs = (
            job for ours in self._repositories(f"jobs {{ name runs(limit: 1) {{ {_RUN} }} }}") for job in ours["jobs"]
        )
        return {job["name"]: self._run(job["runs"][0]) if job["runs"] else None for job in jobs}

    def schedules(self) -> dict[str, dict[str, Any]]:
        """The schedules that Dagster has loaded, by job. They differ from edited files until it reloads."""
        fields = "pipelineName cronSchedule scheduleState { status } futureTicks(limit: 1) { results { timestamp } }"
        found = (each for ours in self._repositories(f"schedules {{ {fields} }}") for each in ours["schedules"])
        return {each["pipelineName"]: each for each in found}

    def runs(self, checkpoint: str, limit: int = 50, run_id: str | None = None) -> list[Run]:
        """A checkpoint's runs, newest first. A deleted checkpoint keeps them."""
        query = f"""query($only: RunsFilter, $limit: Int) {{
            runsOrError(filter: $only, limit: $limit) {{ {_FAULT} ... on Runs {{ results {{ {_RUN} }} }} }} }}"""
        only = {"pipelineName": job_name(self._project, checkpoint), "runIds": [run_id] if run_id else None}
        return list(map(self._run, self._ask(query, only=only, limit=limit)["results"]))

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
            launchRun(executionParams: $run) {{ {_FAULT} ... on LaunchRunSuccess {{ run {{ {_RUN} }} }} }} }}"""
        launched = self._ask(query, _WORK_SECONDS, run={"selector": job, "executionMetadata": metadata})
        if "run" not in launched:
            raise DataError(f"Dagster did not launch the run ({launched['__typename']}). Try it in Dagster's UI.")
        return self._run(launched["run"])

    def reload_soon(self) -> None:
        """Reloads Dagster in the background, so that an edit need not wait for it."""

        def reload() -> None:
            try:
                with self._reloading:
                    if self._stale:  # One reload serves all the edits before it.
                        self._reload()
            except DataError as error:
                log.warning("A checkpoint was saved, but Dagster has not loaded it. %s", error)

        if self.url:
            self._stale = True
            threading.Thread(target=reload, daemon=True).start()

    def _reload(self) -> None:
        """Reloads this project's code locations, or all of them if ours failed to load and cannot be told apart."""
        query = f"mutation($name: String!) {{ reloadRepositoryLocation(repositoryLocationName: $name) {{ {_FAULT} }} }}"
        locations = {ours["location"]["name"] for ours in self._repositories("")}
        self._stale = False
        for name in locations:
            self._ask(query, _WORK_SECONDS, name=name)
        if not locations:
            self._ask(f"mutation {{ reloadWorkspace {{ {_FAULT} }} }}", _WORK_SECONDS)

    def _holding(self, job: str) -> list[dict[str, str]]:
        return [
            {"repositoryLocationName": ours["location"]["name"], "repositoryName": ours["name"], "jobName": job}
            for ours in self._repositories("jobs { name }")
            if {"name": job} in ours["jobs"]
        ]

    def _repositories(self, fields: str) -> list[dict[str, Any]]:
        """The repositories that hold this tenant's checkpoints, known by the sensor that comes with them."""
        query = f"""{{ repositoriesOrError {{ {_FAULT}
            ... on RepositoryConnection {{ nodes {{ name location {{ name }} sensors {{ name }} {fields} }} }} }} }}"""
        sensor = {"name": tenant_name(self._project, "watch_checkpoint_files")}
        return [each for each in self._ask(query)["nodes"] if sensor in each["sensors"]]

    def _ask(self, query: str, seconds: int = _ASK_SECONDS, **variables: Any) -> dict[str, Any]:
        if not self.url:
            raise DataError(f"Checkpoints run in Dagster, and the console knows of none. {_ADVICE}")
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = Request(f"{self.url}/graphql", body, {"Content-Type": "application/json"})
        proxies = ProxyHandler({} if is_loopback(urlsplit(self.url).hostname or "") else None)
        try:
            with build_opener(proxies).open(request, timeout=seconds) as reply:
                (answer,) = json.load(reply)["data"].values()
        except (OSError, HTTPException, ValueError, LookupError, AttributeError, TypeError) as error:
            cause = getattr(error, "reason", error) if isinstance(error, OSError) else "its answer is not Dagster's"
            raise DataError(f"Dagster cannot be reached at {self.url} ({cause}). {_ADVICE}") from None
        if "message" in answer:
            raise DataError(f"Dagster answered: {answer['message'][:500]}")
        return dict(answer)

    def _run(self, run: dict[str, Any]) -> Run:
        tags = {tag["key"]: tag["value"] for tag in run["tags"]}
        return Run(
            run_id=run["runId"],
            status=_STATUSES.get(run["status"], "claimed"),
            created_at=datetime.fromtimestamp(run["creationTime"], UTC),
            launched_by=tags.get(LAUNCHED_BY_TAG) or ("schedule" if "dagster/schedule_name" in tags else None),
            batches=tags.get(BATCHES_TAG) or tags.get("dagster/partition"),
            dagster_url=f"{self.url}/runs/{quote(run['runId'])}",
        )
