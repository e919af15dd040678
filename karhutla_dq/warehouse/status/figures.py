"""Keeps controls' earlier figures or, with a partition, the newest day judged. They stay out of the ledger."""

import threading
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow.compute as pc
from pydantic import TypeAdapter

from karhutla_dq.disk import write_file
from karhutla_dq.errors import Refused, Status
from karhutla_dq.formats.controls.config import SUITE
from karhutla_dq.names import TableName, fold
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.actions import Done
from karhutla_dq.protocol.figures import EarlierFigures, GetFigures, KeepFigures, KeptFigures
from karhutla_dq.rules.rule import digest_of
from karhutla_dq.rules.surroundings import Figures
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.ledger.ledger import Ledger
from karhutla_dq.warehouse.core.ledger.runner_view import reads_of, view_of, view_of_other

if TYPE_CHECKING:
    from karhutla_dq.formats.controls.control import ControlOverTime

FOLDER = "figures"


def copy_all(project: Project, state: Path) -> None:
    """Copies the figures into another state folder, for a backup."""
    for path in (project.state / FOLDER).glob("*.json"):
        write_file(state / FOLDER / path.name, path.read_bytes(), replace=True)


def remove_unused(project: Project) -> None:
    """Deletes the figures of the controls that the project no longer has."""
    from karhutla_dq.formats.controls.control import ControlOverTime

    if paths := set((project.state / FOLDER).glob("*.json")):
        for table in project.declared.tables:
            rules = (rule for file in project.suites.of(table) if file.suite for rule in file.suite.rules)
            paths -= {_path(project, table, r.check.series) for r in rules if isinstance(r.check, ControlOverTime)}
        for path in paths:
            path.unlink()


def _path(project: Project, table: TableName, series: str) -> Path:
    return project.state / FOLDER / f"{digest_of(table.key)[:32]}-{series}.v1.json"


class FigureStore:
    def __init__(self, project: Project, ledger: Ledger) -> None:
        self._project = project
        self._ledger = ledger
        self._lock = threading.Lock()

    def earlier(self, reading: Reading, request: GetFigures) -> EarlierFigures:
        self._controls(reading, request.table, request.series)
        return self.before(request)

    def before(self, request: GetFigures) -> EarlierFigures:
        """The same, whoever asks."""
        at = self._first_validated(request.table, request.snapshot_id) or datetime.now(UTC)
        kept = self._read(_path(self._project, request.table, request.series))
        earlier = [each for each in kept if each.at < at and self._was_accepted(request.table, each, at)]
        return EarlierFigures(at=at, earlier=earlier)

    def keep(self, reading: Reading, request: KeepFigures) -> Done:
        controls = self._controls(reading, request.table, request.series)
        control = next(iter(controls.values()))
        if any(len(group) != (1 if control.partition else len(control.keys) + 1) for group in request.groups):
            raise Refused(Status.INVALID_ARGUMENT, "Each group needs a value for each of its keys, and one figure")
        verdict = self._ledger.latest(request.table).get(SUITE)
        at = self._first_validated(request.table, request.snapshot_id)
        if not (verdict and at and verdict.run_by == reading.access.caller.identity):
            return Done()
        # A warning cannot be waived. If it kept a snapshot out, it would never learn of a lasting change.
        failed = tuple(entry.name for entry in verdict.failed if entry.blocks)
        if control.partition:  # A day is judged again until its critical failure is mended or waived.
            failed = tuple(entry.name for entry in verdict.failed_critical if entry.name in controls)
        if not verdict.waivable.keys() >= set(failed):
            return Done()
        path = _path(self._project, request.table, request.series)
        with self._lock:
            kept = {each.at: each for each in self._read(path)}
            if at not in kept or kept[at].failed:
                # An accepted snapshot stays so, or revoking its waiver later could leave nothing to compare with.
                accepted = (each for each in kept.values() if self._was_accepted(request.table, each, at))
                kept = {each.at: each.model_copy(update={"failed": ()}) for each in accepted}
                kept[at] = KeptFigures(snapshot_id=request.snapshot_id, at=at, groups=request.groups, failed=failed)
                figures = [Figures(at, each.groups) for at, each in sorted(kept.items())]
                wanted = figures[-2:] if control.partition else control.worth_keeping(figures)
                content = TypeAdapter(list[KeptFigures]).dump_json([kept[each.at] for each in wanted])
                write_file(path, content, replace=True)
        return Done()

    def _was_accepted(self, table: TableName, figures: KeptFigures, at: datetime) -> bool:
        """True if the snapshot passed, or if each of its failures had a waiver of that very snapshot by `at`."""
        waived = {
            record.waiver.what
            for record in (self._ledger.waivers.of(table) if figures.failed else ())
            if (record.waiver.suite, record.waiver.snapshot_id) == (SUITE, figures.snapshot_id)
            and record.waiver.approved_at < at
            and not (record.void or (record.revoked_at and record.revoked_at < at))
        }
        return waived >= set(figures.failed)

    def _controls(self, reading: Reading, table: TableName, series: str) -> "dict[str, ControlOverTime]":
        """The controls that keep these figures, by name. Refuses a caller who could not have measured them."""
        from karhutla_dq.formats.controls.control import ControlOverTime

        own, controls = view_of(reading, table), {}
        for rule in (rule for file in self._project.suites.of(table) if file.suite for rule in file.suite.rules):
            if isinstance(rule.check, ControlOverTime) and rule.check.series == series:
                reads = reads_of(reading, own, partial(view_of_other, reading), rule)
                if reads is None or reads.masked_tags or not all(seen.whole for seen in (own, *reads.others)):
                    reason = f"The earlier figures of {rule.name} are only for those who may see all that it reads"
                    raise Refused(Status.PERMISSION_DENIED, reason)
                controls[rule.name] = rule.check
        if not controls:
            raise Refused(Status.NOT_FOUND, f"The warehouse's config/tables.yaml gives {table} no such control")
        return controls

    def _first_validated(self, table: TableName, snapshot_id: str) -> datetime | None:
        """When the controls first judged this snapshot, if they have judged no other since."""
        rows = self._ledger.index.rows().select(["table_name", "suite", "partial", "snapshot_id", "validated_at"])
        ours = pc.and_(pc.equal(pc.ascii_lower(rows["table_name"]), fold(str(table))), pc.equal(rows["suite"], SUITE))
        rows = rows.filter(pc.and_(ours, pc.is_null(rows["partial"])))
        others = pc.indices_nonzero(pc.not_equal(rows["snapshot_id"], snapshot_id).combine_chunks())
        first = others[-1].as_py() + 1 if len(others) else 0
        return rows["validated_at"][first].as_py() if first < rows.num_rows else None

    def _read(self, path: Path) -> list[KeptFigures]:
        try:
            return TypeAdapter(list[KeptFigures]).validate_json(path.read_bytes())
        except FileNotFoundError:
            return []
        except (OSError, ValueError):
            reason = f"{FOLDER}/{path.name} in the warehouse's folder cannot be read"
            raise Refused(Status.FAILED_PRECONDITION, f"{reason}. Restore it, or delete it to start afresh") from None
