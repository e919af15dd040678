"""Files that a page hands out."""

import io
import tempfile
from collections.abc import Callable, Iterator
from typing import IO

import pyarrow as pa
from fastapi import Response
from fastapi.responses import StreamingResponse

from karhutla_dq.readers.export import write_csv


def csv_download(name: str, rows: pa.RecordBatchReader) -> Response:
    def write(output: IO[bytes]) -> None:
        text = io.TextIOWrapper(output, "utf-8-sig", newline="")
        write_csv(rows, text)
        text.detach()

    return download(name, "text/csv; charset=utf-8", write)


def download(name: str, kind: str, write: Callable[[IO[bytes]], None]) -> Response:
    """Sends a file, which is written whole first so that a failure cannot pass for a short file."""
    file = tempfile.TemporaryFile()  # noqa: SIM115  (closed once it is sent)
    write(file)
    headers = {"Content-Disposition": f'attachment; filename="{name}"', "Content-Length": str(file.tell())}

    def pieces() -> Iterator[bytes]:
        with file:
            file.seek(0)
            yield from iter(lambda: file.read(2**20), b"")

    return StreamingResponse(pieces(), media_type=kind, headers=headers)
