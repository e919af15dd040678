"""A note beside each catalog, of how its files were when the warehouse last wrote them.

While the files match the note, nobody else has written to them, and no table needs to be read to know that.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from karhutla_dq.disk import sha256, write_file

FORMAT = 1
_NOTE_BYTES = 512


class Seal:
    def __init__(self, catalog_file: Path) -> None:
        self._file = catalog_file
        self.path = catalog_file.with_suffix(".seal")

    def holds(self) -> bool:
        """Call it before DuckDB opens the file: closing it here would drop DuckDB's lock."""
        try:
            note, files = json.loads(self.path.read_bytes()), self._files()
            if "sha256" not in note:
                return bool(note["files"] == files)
            self.path.unlink()
            return files.keys() == {self._file.name} and note["sha256"] == sha256(self._file)
        except (OSError, ValueError, LookupError, TypeError):
            return False

    def renew(self) -> None:
        """In place, so that it works on a full disk. A note that is lost or torn costs the next start a scan."""
        with suppress(OSError):
            note = json.dumps({"format": FORMAT, "files": self._files()}).encode()
            descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(descriptor, note.ljust(max(_NOTE_BYTES, os.fstat(descriptor).st_size)))
            finally:
                os.close(descriptor)

    def put_on_copy(self) -> None:
        """Seals a closed file by its bytes, so that the seal holds wherever the two are moved."""
        write_file(self.path, json.dumps({"format": FORMAT, "sha256": sha256(self._file)}).encode(), replace=True)

    def _files(self) -> dict[str, list[int]]:
        """The catalog and its write-ahead logs. No program can set a file's ctime back."""
        found = {path.name: path.stat() for path in self._file.parent.glob(f"{self._file.name}*")}
        return {name: [each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns] for name, each in found.items()}
