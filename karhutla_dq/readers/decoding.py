"""A file's text, in the encoding that the user named. No other is tried."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from karhutla_dq.errors import DataError
from karhutla_dq.readers.load import Load, option

MAX_ROW_BYTES = 16 * 2**20


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def lines_of(load: Load, path: Path) -> Iterator[str]:
    """The file's lines, with their own line ends. A line longer than a row may be comes in pieces."""
    encoding = "utf-8-sig" if load.read.encoding == "utf-8" else load.read.encoding
    number = 1
    try:
        with (gzip.open if is_gzip(path) else open)(path, "rt", encoding=encoding, newline="") as file:
            while line := file.readline(MAX_ROW_BYTES):
                yield line
                number += 1
    except UnicodeDecodeError as error:
        # Text is decoded a block ahead of the lines that have been read.
        number += error.object.count(b"\n", 0, error.start)
        raise wrong_encoding(load, f"{path}, line {number} (byte {error.object[error.start]:#04x})") from None
    except UnicodeError:
        raise wrong_encoding(load, str(path)) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DataError(f"{path} is not a whole gzip file: {error}") from None


def wrong_encoding(load: Load, place: str) -> DataError:
    return DataError(
        f"{place} is not text in {load.read.encoding}. Name the file's encoding with "
        f"{option('encoding', 'cp1252')}: Excel on Windows writes cp1252, or utf-16 for its Unicode text."
    )
