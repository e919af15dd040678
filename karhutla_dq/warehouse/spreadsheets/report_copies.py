"""A report's rows as CSV or xlsx. They are read back from its Parquet files, so that each query runs once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from karhutla_dq.errors import Code, DataError, Refused, Status
from karhutla_dq.project.reports import Report
from karhutla_dq.project.workbooks import RESULT_SHEET
from karhutla_dq.protocol.actions import Json
from karhutla_dq.protocol.evidence import RESULT
from karhutla_dq.readers.export import write_csv
from karhutla_dq.warehouse.spreadsheets.cover import cover_of
from karhutla_dq.warehouse.spreadsheets.workbook import SheetRows, write_workbook


def write_copies(folder: Path, report: Report, manifest: Json, check_interrupt: Callable[[], None]) -> None:
    """Adds the copies that the report asks for to its folder. `manifest` is complete but for its files and key."""
    paths = {RESULT_SHEET: folder / RESULT} | {
        each["name"]: folder / each["file"] for each in manifest.get("sheets", ())
    }
    if "csv" in report.copies:
        for path in paths.values():
            # Without the byte order mark, Excel would not read it as UTF-8.
            with _refusing("csv"), path.with_suffix(".csv").open("w", encoding="utf-8-sig", newline="") as output:
                write_csv(_rows(path, check_interrupt), output)
    if report.has_workbook:
        sheets = [
            SheetRows(name, pq.read_metadata(path).num_rows, _rows(path, check_interrupt))
            for name, path in paths.items()
        ]
        with _refusing("xlsx"):
            write_workbook((folder / RESULT).with_suffix(".xlsx"), sheets, report.formats, cover_of(report, manifest))


def _rows(path: Path, check_interrupt: Callable[[], None]) -> pa.RecordBatchReader:
    def batches() -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(path) as stored:
            for batch in stored.iter_batches(8192):
                check_interrupt()
                yield batch

    return pa.RecordBatchReader.from_batches(pq.read_schema(path), batches())


@contextmanager
def _refusing(kind: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise Refused(Status.INVALID_ARGUMENT, f"The {kind} copy cannot be made. {error}", Code.BAD_REQUEST) from None
