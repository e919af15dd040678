"""The ledger: the signed records that the gate goes by, each kind in the order in which the server took them."""

import json
import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa

from karhutla_dq.names import TableName, fold
from karhutla_dq.warehouse.core.archive.chain import Chain
from karhutla_dq.warehouse.core.archive.index import Index
from karhutla_dq.warehouse.core.archive.store import Archive
from karhutla_dq.warehouse.core.ledger.judgement import JudgedValidation
from karhutla_dq.warehouse.core.ledger.past import PastValidations
from karhutla_dq.warehouse.core.ledger.releases import DELIVERIES, SIGN_OFFS
from karhutla_dq.warehouse.core.ledger.remote_builds import Build
from karhutla_dq.warehouse.core.ledger.validations import STORED, VALIDATIONS, Verdict, read_verdict, row_of
from karhutla_dq.warehouse.core.ledger.waivers import WAIVERS, WaiverBook

RECORD_TYPES = (
    VALIDATIONS,
    WAIVERS,
    SIGN_OFFS,
    DELIVERIES,
)


class Ledger:
    def __init__(self, archive: Archive, state: Path) -> None:
        self.indexes = {
            kind: Index(Chain(kind.chain, archive, state), state, kind.schema, kind.absorb) for kind in RECORD_TYPES
        }
        self.index = self.indexes[VALIDATIONS]
        self.past = PastValidations(self.index)
        self.waivers = WaiverBook(self.indexes[WAIVERS])

    def close(self) -> None:
        for index in self.indexes.values():
            index.close()

    def append_all(
        self,
        table: TableName,
        snapshot_id: str,
        found: Sequence[JudgedValidation],
        identity: str,
        builds: Mapping[TableName, Build] | None = None,
    ) -> list[str]:
        """Stores validations as one object, and gives their ids once the archive has it."""
        ids = [str(uuid.uuid4()) for _ in found]
        seen = {
            "builds": json.dumps({str(name): each.model_dump(mode="json") for name, each in (builds or {}).items()})
        }
        rows = [row_of(table, snapshot_id, *each, identity) | seen for each in zip(ids, found, strict=True)]
        with self.index.current():  # so that times follow the order
            now = {"validated_at": datetime.now(UTC)}
            self.index.append(pa.Table.from_pylist([row | now for row in rows], STORED))
        return ids

    def latest(self, table: TableName) -> dict[str | None, Verdict]:
        """Each suite's latest whole-table validation.

        Nothing from before a damaged object counts, since that object may have been a later failure.
        """
        with self.index.current():
            saved = self.index.summary.get(fold(str(table)), {}).get("latest", {})
            verdicts = {suite or None: read_verdict(each) for suite, each in saved.items()}
            return {suite: each for suite, each in verdicts.items() if each.link.position > self.index.damaged_to}

    def build(self, table: TableName) -> Build | None:
        """For a table on another engine, its latest build that a validation saw."""
        with self.index.current():
            saved = self.index.summary.get(fold(str(table)), {}).get("build")
        return Build.model_validate(saved) if saved else None

    def last_successes(self) -> dict[TableName, datetime | None]:
        """When each table that was ever validated whole last had no critical failure."""
        with self.index.current():
            validated = (known for known in self.index.summary.values() if known["latest"] or known["last_success"])
            found = [(known["table"], known["last_success"]) for known in validated]
        return {TableName.parse(table): at and datetime.fromisoformat(at) for table, at in found}
