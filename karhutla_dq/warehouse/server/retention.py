"""`compact` and `prune`. Each has the warehouse's files to itself, so no server runs meanwhile."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from karhutla_dq.disk import files_under, sync, unavailable
from karhutla_dq.errors import DataError, Refused, Status
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.address import RunFolder
from karhutla_dq.warehouse.core.archive.audit_trail import Audit
from karhutla_dq.warehouse.core.archive.chain import PRUNED, Chain, pruned
from karhutla_dq.warehouse.core.archive.inspection import inspect_archive
from karhutla_dq.warehouse.core.archive.store import Archive, open_archive
from karhutla_dq.warehouse.core.catalog import origin_log
from karhutla_dq.warehouse.core.catalog.catalogs import Catalogs
from karhutla_dq.warehouse.core.catalog.seal import Seal
from karhutla_dq.warehouse.core.catalog.transaction import as_refusal
from karhutla_dq.warehouse.core.ledger.ledger import RECORD_TYPES, Ledger
from karhutla_dq.warehouse.core.reports.sign_off import SignOffs
from karhutla_dq.warehouse.reperformance.input_store import InputStore
from karhutla_dq.warehouse.server import pruning
from karhutla_dq.warehouse.status import figures
from karhutla_dq.warehouse.status.alerts import keep_recent

_COPIES = "compacting"
_DISPOSABLE = (_COPIES, "spill", "metrics", "drafts", "backups")


def compact(project: Project) -> tuple[int, int]:
    """Writes each catalog anew from its live rows. Gives the bytes of the catalogs and caches, before and after."""
    state, copies = project.state, project.state / _COPIES
    with _alone(project), unavailable("The warehouse cannot be compacted"):
        before = _bytes_of_tables(state)
        try:
            shutil.rmtree(copies, ignore_errors=True)
            with _catalogs(project) as catalogs:
                catalogs.copy_to(copies)
            for copy in copies.glob("*.duckdb"):
                if any(state.glob(f"{copy.name}.*")):  # DuckDB would replay it onto the new file.
                    raise DataError(f"{copy.name} could not be closed. Free some space, and try again")
                sync(copy)
                Seal(copy.replace(state / copy.name)).renew()
            sync(state)
        finally:
            shutil.rmtree(copies, ignore_errors=True)
        for folder in filter(Path.exists, (state / name for name in _DISPOSABLE)):
            shutil.rmtree(folder)
        figures.remove_unused(project)
        _put_on_trail(project, "compacted", {})
        return before, _bytes_of_tables(state)


@dataclass(frozen=True)
class Pruned:
    removed: Counter[str]
    """How many of each kind."""
    locked: Mapping[str, datetime | None]
    """The old objects and reports that object lock keeps, each with the time until which. None for a legal hold."""
    record: str | None
    """The key of the signed record. None if nothing left the archive."""


def prune(project: Project, cutoff: datetime, *, dry_run: bool) -> Pruned:
    """Removes what is from before `cutoff`, unless something that stays needs it. It is safe to run again."""
    archive = open_archive(project)
    with _alone(project), _catalogs(project) as catalogs:
        if problems := inspect_archive(project).problems:
            reason = f"Nothing was pruned, since the archive is damaged: {problems[0]}"
            raise Refused(Status.FAILED_PRECONDITION, f"{reason}. Run `karhutla-dq archive verify`.")
        items, needed = _items(project, archive, catalogs, cutoff), list(pruning.needed_by_tables(catalogs))
        locked: dict[str, datetime | None] = {}
        for item in pruning.removable(items, needed):
            if lock := next(filter(None, map(archive.lock_on, item.keys)), None):
                item.stays, locked[item.name] = True, lock.until
        removed = pruning.removable(items, needed)
        counts = Counter[str](item.kind for item in removed)
        inputs = InputStore(project.state)
        unwanted = _old_inputs(archive, inputs, items, cutoff)
        counts.update("inputs" for _ in unwanted)
        if dry_run:
            return Pruned(counts, locked, None)
        record = _sign_removal(project, archive, [item for item in removed if item.keys], cutoff)
        _remove_objects(project, archive)
        inputs.drop(unwanted)
        with catalogs.cursor() as cursor:
            for catalog in catalogs.attached:
                origin_log.remove_series(cursor, catalog, [int(item.name) for item in removed if item.kind == "origin"])
        _put_on_trail(project, "pruned", {"before": cutoff, "record": record, "removed": counts})
        return Pruned(counts, locked, record)


def _items(project: Project, archive: Archive, catalogs: Catalogs, cutoff: datetime) -> list[pruning.Item]:
    with closing(Audit(archive, project.state, keep_recent)) as audit:
        issuers = audit.issued_reports()
    auto, gone = {name for name, report in project.reports.items() if report.auto}, pruned(archive, project.state)
    items = [
        *pruning.reports(archive, issuers, auto, gone, cutoff),
        *pruning.audit_batches(archive, project.state, cutoff),
        *(item for kind in RECORD_TYPES for item in pruning.records(archive, project.state, kind, cutoff)),
        *pruning.origins(catalogs, cutoff),
    ]
    return [item for item in items if item.name not in gone]


def _old_inputs(archive: Archive, inputs: InputStore, items: list[pruning.Item], cutoff: datetime) -> set[str]:
    """The reports from before `cutoff` whose kept inputs go. They do even if the report stays, unless it is locked."""
    old = {each for each in inputs.report_ids() if each < f"{cutoff.astimezone(UTC):%Y%m%dT%H%M%S%f}"}
    reports = (item for item in items if item.kind == "report" and item.ids <= old)
    return old.difference(*(item.ids for item in reports if any(map(archive.lock_on, item.keys))))


def _sign_removal(project: Project, archive: Archive, items: list[pruning.Item], cutoff: datetime) -> str | None:
    if not items:
        return None
    chain = Chain(PRUNED, archive, project.state)
    with (
        closing(Audit(archive, project.state, keep_recent)) as audit,
        closing(Ledger(archive, project.state)) as ledger,
    ):
        releases = SignOffs(project, archive, audit, ledger).releases()
    # So that issuing one of these periods again is still a restatement.
    kept = [releases[item.name].model_dump_json() if item.name in releases else None for item in items]
    rows = pa.table({"key": [item.name for item in items], "sha256": [item.sha256 for item in items]})
    rows = rows.append_column("release", pa.array(kept, pa.string()))
    sealed = chain.append(chain.end(), rows, {"before": cutoff.isoformat(), "uid": os.getuid()})
    if sealed is None:
        raise Refused(Status.UNAVAILABLE, "Something else wrote to the archive. Nothing was pruned")
    return sealed.link.key


def _remove_objects(project: Project, archive: Archive) -> None:
    """All that any record lists and the archive still has. The indexes are then made again without it."""
    gone = pruned(archive, project.state)
    keys = [key for top in sorted({key.split("/")[0] for key in gone}) for key in archive.list_keys(f"{top}/")]
    keys = [key for key in keys if key in gone or "/".join([*key.split("/")[:3], ""]) in gone]
    if keys:
        shutil.rmtree(project.state / "index", ignore_errors=True)
        for key in keys:
            archive.remove(key)
        with closing(Ledger(archive, project.state)) as ledger:
            for index in ledger.indexes.values():
                index.rows()


def _put_on_trail(project: Project, event: str, facts: Mapping[str, Any]) -> None:
    with closing(Audit(open_archive(project), project.state, keep_recent)) as audit:
        audit.add(event, None, facts=facts)


@contextmanager
def _alone(project: Project) -> Iterator[None]:
    """Stops a server that a client started, and keeps the next from starting."""
    run = RunFolder(project)
    with run.turn_to_start():
        if (address := run.find()) and not address.automatic:
            raise DataError(f"The warehouse is served by process {address.pid}. Stop it, run this, and start it again")
        run.withdraw()
        with run.claim():
            yield


@contextmanager
def _catalogs(project: Project) -> Iterator[Catalogs]:
    try:
        with closing(Catalogs(project.state, {})) as catalogs:
            catalogs.attach_all()
            yield catalogs
    except duckdb.Error as error:
        raise as_refusal(error) from None


def _bytes_of_tables(state: Path) -> int:
    caches = (path for name in _DISPOSABLE for path in files_under(state / name).values())
    return sum(path.stat().st_size for path in (*state.glob("*.duckdb*"), *caches))
