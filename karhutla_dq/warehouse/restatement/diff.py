"""Answers `report diff`: checks both reports as an auditor would, and then compares them."""

import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

import duckdb

from karhutla_dq.disk import unavailable
from karhutla_dq.errors import Code, Refused, Status
from karhutla_dq.protocol.actions import Json
from karhutla_dq.protocol.evidence import RESULT, VerifiedReport, location, verify_report
from karhutla_dq.protocol.keys import Keys
from karhutla_dq.protocol.report_diff import DiffReports, ReportDiff, ResultDiff
from karhutla_dq.protocol.reports import ListedReport
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.archive.audit_trail import Audit
from karhutla_dq.warehouse.core.archive.store import Archive
from karhutla_dq.warehouse.core.reports.fetch import copy_out, require_report
from karhutla_dq.warehouse.core.reports.sign_off import SignOffs
from karhutla_dq.warehouse.restatement.causes import causes
from karhutla_dq.warehouse.restatement.changed_rows import compare_results

_MEMORY_LIMIT = "1GB"
_KEPT_COMPARISONS, _MOST_KEPT_FIGURES = 8, 20_000

Interruptible = Callable[[Callable[[], None]], AbstractContextManager[object]]
_Results = dict[str | None, Path]
"""The rows of a report's own query, under None, and of each sheet, under its name."""


class _Comparisons:
    """The latest comparisons of results. Signed results never change, and a run's page asks again at each view."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, list[ResultDiff]] = OrderedDict()
        self._lock = threading.Lock()

    def of(self, question: Hashable, compare: Callable[[], list[ResultDiff]]) -> list[ResultDiff]:
        with self._lock:
            if question in self._kept:
                return self._kept[question]
        results = compare()
        if sum(len(row.figures) + 1 for result in results for row in result.rows) <= _MOST_KEPT_FIGURES:
            with self._lock:
                self._kept[question] = results
                if len(self._kept) > _KEPT_COMPARISONS:
                    self._kept.popitem(last=False)
        return results


_COMPARISONS = _Comparisons()


def diff_reports(
    archive: Archive, audit: Audit, sign_offs: SignOffs, access: Access, request: DiffReports, stoppable: Interruptible
) -> ReportDiff:
    """`stoppable` takes what interrupts the comparison if the call is cancelled."""
    places = [location(request.name, each) for each in (request.old_id, request.new_id)]
    old, new = (sign_offs.current(require_report(archive, audit, access, at, "compare").about) for at in places)
    audit.add("report_compared", access.caller, facts=request.model_dump(exclude={"limit"}))
    with unavailable("The reports cannot be compared"), tempfile.TemporaryDirectory() as scratch:
        folders = Path(scratch, "old"), Path(scratch, "new")
        before, after = (_checked(archive, access, *each) for each in zip((old, new), folders, strict=True))
        key = _key(access, before, after)
        was, now = _results(before.manifest, folders[0]), _results(after.manifest, folders[1])
        question = (old.manifest_sha256, new.manifest_sha256, tuple(key), request.limit)
        results = _COMPARISONS.of(question, partial(_changes, was, now, key, request.limit, scratch, stoppable))
        return ReportDiff(
            old=old,
            new=new,
            figures_differ=bool(results),
            results=results,
            causes=causes(before, folders[0], after, folders[1]),
            notes=[
                f"{each.manifest['report_id']} is of format 1, which does not record where its tables came from."
                for each in (before, after)
                if "chain" not in each.manifest
            ],
        )


def has_same_figures(archive: Archive, access: Access, issued: ListedReport, manifest: Json, folder: Path) -> bool:
    """True if `report diff` would find no figure changed from an issued report to the results in this folder."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        was = _results(_checked(archive, access, issued, Path(scratch, "old")).manifest, Path(scratch, "old"))
        return not _changes(was, _results(manifest, folder), [], 0, scratch, nullcontext)


def _changes(
    was: _Results, now: _Results, key: list[str], limit: int, scratch: str, stoppable: Interruptible
) -> list[ResultDiff]:
    settings: Json = {"memory_limit": _MEMORY_LIMIT, "temp_directory": scratch, "autoinstall_known_extensions": False}
    try:
        with duckdb.connect(config=settings) as database, stoppable(database.interrupt):
            database.execute("SET TimeZone = 'UTC'")
            results = [compare_results(database, at, was.get(at), now.get(at), key, limit) for at in now | was]
    except duckdb.OutOfMemoryException:
        reason = "The results are too large to compare here. Fetch both, and compare their Parquet files"
        raise Refused(Status.RESOURCE_EXHAUSTED, reason, Code.OUT_OF_MEMORY) from None
    return [each for each in results if each.counts or each.added_columns or each.removed_columns]


def _checked(archive: Archive, access: Access, about: ListedReport, folder: Path) -> VerifiedReport:
    keys = Keys(access.project.state).trusted()
    copy_out(archive, keys, about.location, {}, folder)
    if not (found := verify_report(folder, keys)).intact:
        reason = f"{about.location} is damaged: {found.problems[0]}. Run `karhutla-dq archive verify`."
        raise Refused(Status.FAILED_PRECONDITION, reason)
    return found


def _results(manifest: Json, folder: Path) -> _Results:
    return {None: folder / RESULT} | {each["name"]: folder / each["file"] for each in manifest.get("sheets", ())}


def _key(access: Access, old: VerifiedReport, new: VerifiedReport) -> list[str]:
    """The key that was signed, or else today's, so that one can be added for reports that are already issued."""
    if signed := new.manifest.get("key_columns") or old.manifest.get("key_columns"):
        return list(signed)
    report = access.project.reports.get(new.manifest["name"])
    return list(report.key) if report else []
