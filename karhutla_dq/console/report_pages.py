"""A report's page, each of its runs, two runs side by side, and a run's downloads."""

import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Annotated, Any

import pyarrow as pa
import pyarrow.parquet as pq
from fastapi import APIRouter, HTTPException, Query, Request, Response

from karhutla_dq.client.reports import diff_reports, fetch_report, list_deliveries, verify_report
from karhutla_dq.console.downloads import csv_download, download
from karhutla_dq.console.figures import PAGE_ROWS, sheets_of
from karhutla_dq.console.pages import overview_values
from karhutla_dq.console.rendering import page
from karhutla_dq.console.visitor import Visit, Visitor
from karhutla_dq.disk import files_under
from karhutla_dq.errors import Refused
from karhutla_dq.names import counted
from karhutla_dq.protocol.evidence import RESULT, VerifiedReport, limits_of
from karhutla_dq.protocol.keys import Keys, Owner
from karhutla_dq.protocol.lineage import ChainTable, GetLineage, waivers_on
from karhutla_dq.protocol.release import ReviewReport
from karhutla_dq.protocol.report_diff import ReportDiff
from karhutla_dq.protocol.reports import ListedReport, ListReports
from karhutla_dq.protocol.status import GetOverview

_RUNS_A_PAGE = 20

PageNumber = Annotated[int, Query(alias="page", ge=1, le=10**9)]

router = APIRouter(include_in_schema=False)


@router.get("/reports/{name}")
def report(request: Request, visit: Visitor, name: str, number: PageNumber = 1) -> Response:
    standing = visit.warehouse.call(GetOverview(report=name))
    # One more than is shown, to know whether there are older ones.
    runs = visit.warehouse.call(ListReports(name=name, limit=number * _RUNS_A_PAGE + 1)).reports
    if not standing.reports and not runs:
        raise HTTPException(404, "\n".join(standing.broken) or f"config/reports.yaml has no report {name!r}")
    may_ask = standing.reports and not standing.reports[0].refusal
    values: dict[str, Any] = overview_values(standing) | {
        "lineage": visit.warehouse.call(GetLineage(report=name)) if may_ask else None,
        "runs": runs[(number - 1) * _RUNS_A_PAGE :],
        "link": visit.dagster.link(name),
    }
    return page(request, "report", name=name, number=number, most=_RUNS_A_PAGE, **values)


@router.get("/reports/{name}/runs/{run}")
def one_run(request: Request, visit: Visitor, name: str, run: str, sheet: int = 0, number: PageNumber = 1) -> Response:
    """Its figures are read from the files that were just checked, so the page shows what an approval would sign."""
    review = visit.warehouse.call(ReviewReport(name=name, report_id=run))
    with _fetched(visit, name, run) as (folder, evidence):
        if not evidence.intact:
            return page(request, "run", review=review, evidence=evidence)
        sheets = list(sheets_of(folder, evidence.manifest, sheet, number))
    tables = [ChainTable.model_validate(each) for each in evidence.manifest.get("chain", ())]
    values: dict[str, Any] = {
        "sheets": sheets,
        "tables": tables,
        "waivers": waivers_on(tables),
        "limits": [*limits_of(evidence.manifest), *_limits_of_chain(tables)],
        "restated": _compared(visit, review.report, review.report.supersedes),
        "since_previous": _compared(visit, review.report, review.previous.report_id if review.previous else None),
        "deliveries": list_deliveries(visit.warehouse, name, run),
    }
    return page(request, "run", review=review, evidence=evidence, **values)


@router.get("/reports/{name}/compare")
def compare(request: Request, visit: Visitor, name: str, old: str, new: str) -> Response:
    return page(request, "compare", diff=diff_reports(visit.warehouse, name, old, new, limit=10 * PAGE_ROWS))


def _limits_of_chain(tables: list[ChainTable]) -> Iterator[str]:
    for each in tables:
        yield from (f"{each.table}: {failure.summary}." for failure in each.lifted_failures)
        if each.load and each.load.set_aside:
            yield f"{each.table} leaves out {counted(each.load.set_aside, 'row')} that a quarantine set aside."


def _compared(visit: Visit, run: ListedReport, old_id: str | None) -> ReportDiff | str | None:
    """The differences from an earlier run, or why they cannot be shown, as when that run is damaged."""
    try:
        return diff_reports(visit.warehouse, run.name, old_id, run.report_id, PAGE_ROWS) if old_id else None
    except Refused as refusal:
        return refusal.reason


@router.get("/reports/{name}/{run}.zip")
def report_with_evidence(visit: Visitor, name: str, run: str) -> Response:
    def write(output: IO[bytes]) -> None:
        with zipfile.ZipFile(output, "w") as archive:
            for label, path in files_under(folder).items():
                archive.write(path, label)

    with _intact(visit, name, run) as folder:
        return download(f"{name}-{run}.zip", "application/zip", write)


@router.get("/reports/{name}/{run}.csv")
def report_rows(visit: Visitor, name: str, run: str) -> Response:
    with _intact(visit, name, run) as folder, pq.ParquetFile(folder / RESULT) as rows:
        return csv_download(
            f"{name}-{run}.csv", pa.RecordBatchReader.from_batches(rows.schema_arrow, rows.iter_batches())
        )


@contextmanager
def _fetched(visit: Visit, name: str, run: str) -> Iterator[tuple[Path, VerifiedReport]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = fetch_report(visit.warehouse, name, run, Path(scratch, "report"))
        keys = Keys(visit.project.state).trusted()
        no_key = "The console has no public key to check it with: put the warehouse's in .karhutla/keys/public/"
        found = verify_report(folder, keys, Owner.of(visit.project)) if keys else VerifiedReport([no_key])
        if found.intact and (found.manifest["name"], found.manifest["report_id"]) != (name, run):
            found = VerifiedReport(["Its folder holds another report"])
        yield folder, found


@contextmanager
def _intact(visit: Visit, name: str, run: str) -> Iterator[Path]:
    with _fetched(visit, name, run) as (folder, found):
        if not found.intact:
            raise HTTPException(409, f"This report is not handed out: {'; '.join(found.problems)}")
        yield folder
