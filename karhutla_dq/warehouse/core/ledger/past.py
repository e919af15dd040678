"""Finds the validations of one snapshot, or of the same contents, however long ago they were."""

import json
import threading
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

import pyarrow.compute as pc

from karhutla_dq.errors import Refused, Status
from karhutla_dq.warehouse.core.archive.chain import Link
from karhutla_dq.warehouse.core.archive.index import Index
from karhutla_dq.warehouse.core.catalog.origins import Origin
from karhutla_dq.warehouse.core.ledger.validations import Verdict, read_verdict, summarized

_CACHED = 20_000


class IndexedValidation(NamedTuple):
    """A whole-table validation, as the index lists it."""

    link: Link
    suite: str | None
    failed_critical: int


class PastValidations:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._lock = threading.Lock()
        self._searched: dict[tuple[str, str], tuple[int, list[IndexedValidation]]] = {}
        """For each value, how many of the ledger's rows were searched, and what was found in them."""
        self.read = lru_cache(maxsize=_CACHED)(self._read)

    def find(self, column: Literal["snapshot_id", "contents"], value: str) -> list[IndexedValidation]:
        """Oldest first. Nothing from before a damaged object counts, since that may have been a later failure."""
        rows = self._index.rows()
        with self._lock:
            searched, found = self._searched.pop((column, value), (0, []))
            if searched > rows.num_rows:  # The index was made again.
                searched, found = 0, []
            new = rows.select([column, "partial", "object", "object_sha256", "suite", "failed_critical"])[searched:]
            for row in new.filter(pc.equal(new[column], value)).to_pylist():
                link = Link(int(PurePosixPath(row["object"]).stem), row["object"], row["object_sha256"])
                found = (
                    found if row["partial"] else [*found, IndexedValidation(link, row["suite"], row["failed_critical"])]
                )
            if len(self._searched) >= _CACHED:
                del self._searched[next(iter(self._searched))]
            self._searched[column, value] = rows.num_rows, found
        return [each for each in found if each.link.position > self._index.damaged_to]

    def latest(self, snapshot_id: str) -> dict[str | None, Verdict]:
        """Each suite's last validation of the snapshot. Under None, the last critical failure of no known suite."""
        found = self.find("snapshot_id", snapshot_id)
        last = {each.suite: each.link for each in found if each.suite is not None or each.failed_critical}
        return {suite: self.read(link)[0] for suite, link in last.items()}

    def _read(self, link: Link) -> tuple[Verdict, Origin | None]:
        """A validation from the archive, and the origin of the snapshot that it was of."""
        rows = self._index.chain.read(link)
        if rows is None:
            reason = f"A validation is missing from the archive or altered ({link.key})"
            raise Refused(Status.FAILED_PRECONDITION, f"{reason}. Run `karhutla-dq archive verify`.")
        (row,) = rows.to_pylist()
        origin = Origin(**json.loads(row["origin"])) if row.get("origin") else None
        return read_verdict(summarized(row, link, {})), origin
