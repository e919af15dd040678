"""A report's page, and its runs as downloads."""

import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from fastapi import APIRouter, HTTPException, Request, Response

from karhutla_dq.client.reports import fetch_report, verify_report
from karhutla_dq.console.downloads import csv_download, download
from karhutla_dq.console.pages import overview_values
from karhutla_dq.console.rendering import page
from karhutla_dq.console.visitor import Visit, Visitor
from karhutla_dq.disk import files_under
from karhutla_dq.protocol.evidence import RESULT, VerifiedReport
from karhutla_dq.protocol.keys import Keys, Owner
from karhutla_dq.protocol.reports import DamagedReport, ListReports
from karhutla_dq.protocol.status import GetOverview

# Checking a report reads all of it, so a larger one is checked only when asked.
_CHECKED_UNASKED_ROWS = 100_000

router = APIRouter(include_in_schema=False)


@router.get("/reports/{name}")
def report(request: Request, visit: Visitor, name: str, run: str | None = None) -> Response:
    standing = visit.warehouse.call(GetOverview(report=name))
    runs = visit.warehouse.call(ListReports(name=name, limit=20)).reports
    if not standing.reports and not runs:
        raise HTTPException(404, "\n".join(standing.broken) or f"config/reports.yaml has no report {name!r}")
    if not run and runs and (isinstance(runs[0], DamagedReport) or runs[0].rows <= _CHECKED_UNASKED_ROWS):
        run = runs[0].report_id
    damage = [each.damaged for each in runs if isinstance(each, DamagedReport) and each.report_id == run]
    evidence = VerifiedReport(damage) if damage else None
    if run and not damage:
        with _fetched(visit, name, run) as (_, evidence):
            pass
    values: dict[str, Any] = overview_values(standing) | {"link": visit.dagster.link(name)}
    return page(request, "report", name=name, runs=runs, run=run, evidence=evidence, **values)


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
