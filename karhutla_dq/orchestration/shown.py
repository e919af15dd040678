"""Remembers which snapshots and validations `run` has put in Dagster, so that one that is kept is recorded once."""

import json
from collections.abc import Iterable
from contextlib import suppress

from karhutla_dq.orchestration.home import dagster_home
from karhutla_dq.orchestration.outcomes import RunOutcome, TableChecked, TableFailed, TableObserved, TableWritten
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.address import private_folder
from karhutla_dq.protocol.waivers import Waiver


class Shown:
    """Losing its file costs only that they are recorded again."""

    def __init__(self, project: Project) -> None:
        self._file = private_folder(project, "dagster") / "shown.json"
        self._home = str(dagster_home(project))
        self._ids: dict[str, str] = {}
        with suppress(OSError, ValueError):
            self._ids = json.loads(self._file.read_bytes()).get(self._home, {})

    def has(self, outcome: RunOutcome) -> bool:
        """True for a table or verdict that was left as it is, and that Dagster has already."""
        is_kept = isinstance(outcome, TableObserved) or (
            isinstance(outcome, TableWritten | TableChecked) and outcome.kept
        )
        return is_kept and _ids_of(outcome).items() <= self._ids.items()

    def add(self, outcome: RunOutcome) -> None:
        self._ids |= _ids_of(outcome)

    def save(self) -> None:
        with suppress(OSError):
            self._file.write_text(json.dumps({self._home: self._ids}))


def _ids_of(outcome: RunOutcome) -> dict[str, str]:
    match outcome:
        case TableWritten():
            return {f"load {outcome.table}": " ".join([outcome.state.snapshot_id, *_waiver_ids(outcome.waivers)])}
        case TableObserved():
            return {f"load {outcome.table}": outcome.state.snapshot_id if outcome.state else "view"}
        case TableFailed():
            return {f"load {outcome.table}": "failed"}
        case TableChecked():
            waivers = _waiver_ids(waiver for each in outcome.verdicts for waiver in each.waivers.values())
            return {
                f"check {outcome.step.table}": " ".join([*(each.validation_id for each in outcome.verdicts), *waivers])
            }
    return {}


def _waiver_ids(waivers: Iterable[Waiver]) -> list[str]:
    return [waiver.waiver_id for waiver in waivers]
