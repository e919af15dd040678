"""A file's bytes, unpacked and checked, and its text in the encoding that the user named. No other is tried."""

import gzip
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path

from karhutla_dq.errors import DataError
from karhutla_dq.readers.load import Load, option
from karhutla_dq.readers.paths import COMPRESSIONS

MAX_ROW_BYTES = 16 * 2**20


def unpacked(load: Load, path: Path) -> Path:
    """The file itself or, if it is compressed, a plain copy. DuckDB would unpack it without testing its checksum."""
    if not (compression := COMPRESSIONS.get(path.suffix.lower())):
        return path
    if path not in load.unpacked:
        copy = load.temporary_file()
        with path.open("rb") as packed, copy.open("wb") as plain:
            try:
                if compression == "gzip":
                    shutil.copyfileobj(gzip.GzipFile(fileobj=packed), plain, 2**20)
                else:
                    import pyarrow as pa

                    shutil.copyfileobj(pa.CompressedInputStream(packed, compression), plain, 2**20)
            except (EOFError, zlib.error, OSError) as error:
                if getattr(error, "errno", None):
                    raise
                raise DataError(f"{path} is not a whole {compression} file: {error}") from None
        load.unpacked[path] = copy
    return load.unpacked[path]


def text_encoding(load: Load) -> str:
    return "utf-8-sig" if load.read.encoding == "utf-8" else load.read.encoding


def lines_of(load: Load, path: Path) -> Iterator[str]:
    """The file's lines, with their own line ends. A line longer than a row may be comes in pieces."""
    number = 1
    try:
        with unpacked(load, path).open(encoding=text_encoding(load), newline="") as file:
            while line := file.readline(MAX_ROW_BYTES):
                yield line
                number += 1
    except UnicodeDecodeError as error:
        # Text is decoded a block ahead of the lines that have been read.
        number += error.object.count(b"\n", 0, error.start)
        raise wrong_encoding(load, f"{path}, line {number} (byte {error.object[error.start]:#04x})") from None
    except UnicodeError:
        raise wrong_encoding(load, str(path)) from None


def wrong_encoding(load: Load, place: str) -> DataError:
    """The error for text that does not decode. Its advice leads on from the encoding that failed, never back to it."""
    match failed := load.read.encoding:
        case "utf-8" | "utf-8-sig":
            advice = f"{option('encoding', 'cp1252')}: Excel on Windows writes cp1252, or utf-16 for its Unicode text"
        case "iso8859-1" | "utf-16":
            advice = f"{option('encoding', 'utf-16-le')} if it is Unicode text with no mark. If not, ask its sender"
        case _ if failed.startswith("utf-"):
            advice = "--encoding (read option encoding). Its sender can say which it is"
        case _:
            advice = f"{option('encoding', 'latin-1')}, which reads any byte, or another that its sender names"
    return DataError(f"{place} is not text in {failed}. Name the file's encoding with {advice}.")
