"""Every published validation, in the server's order: one object for each publish in the archive, under dq/."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import astuple
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from karhutla_dq.names import TableName, fold, quote
from karhutla_dq.warehouse.access import Access
from karhutla_dq.warehouse.record.archive import Archive
from karhutla_dq.warehouse.record.chain import Chain, Link, Sealed
from karhutla_dq.warehouse.record.gate import Verdict
from karhutla_dq.warehouse.record.index import Index, Summary
from karhutla_dq.warehouse.record.judgement import Judgement
from karhutla_dq.warehouse.record.sanitize import OBSERVED_IN_JSON, without_observed
from karhutla_dq.warehouse.storage.governor import Screened
from karhutla_dq.warehouse.storage.masks import may_be_tagged
from karhutla_dq.warehouse.storage.transaction import Transaction

CHAIN = "dq"

_FACTS = pa.schema(
    {
        "table_name": pa.string(),
        "suite": pa.string(),
        "validation_id": pa.string(),
        "snapshot_id": pa.string(),
        "success": pa.bool_(),
        "evaluated": pa.int64(),
        "failed_critical": pa.int64(),
        "failed_warning": pa.int64(),
        "validated_at": pa.timestamp("us", "UTC"),
        "run_by": pa.string(),
    }
)
_SCOPE = pa.schema({"partial": pa.string(), "covers_suite": pa.bool_(), "reads": pa.string(), "batch": pa.string()})
_STORED = pa.schema(
    [*_FACTS, *_SCOPE, *((name, pa.string()) for name in ("covered", "basis", "views", "observed_from", "results"))]
)
# For the monitoring views, which would otherwise parse every result again after each start.
_COUNTS = pa.large_list(
    pa.struct({"rule": pa.large_string(), "is_key": pa.bool_(), "passed": pa.int64(), "failed": pa.int64()})
)
_INDEXED = pa.schema(
    [*_FACTS, *_SCOPE, ("object", pa.string()), ("observed_from", pa.string()), ("results", pa.large_string())]
).append(pa.field("counts", _COUNTS))
_SCREENED = f"CASE WHEN shown THEN results ELSE regexp_replace(results, '{OBSERVED_IN_JSON}', '', 'g') END AS results"

LEDGER_COLUMNS = [*_FACTS.names, *_SCOPE.names, "object", "results"]
RESULT_COLUMNS = [*_FACTS.names, "results"]


class Ledger:
    def __init__(self, archive: Archive, state: Path) -> None:
        self.index = Index(Chain(CHAIN, archive, state), state, _INDEXED, _absorb)

    def append_all(
        self, table: TableName, snapshot_id: str, judgements: Sequence[Judgement], identity: str
    ) -> list[dict[str, Any]]:
        """As one object, and returns once the archive has it. Only slices share one, since a report cites its own."""
        rows = [_row(table, snapshot_id, found, identity) for found in judgements]
        with self.index.current():  # so that times follow the order
            now = {"validated_at": datetime.now(UTC)}
            self.index.append(pa.Table.from_pylist([row | now for row in rows], _STORED))
        return rows

    def bases(self, table: TableName) -> dict[str | None, tuple[dict[str, Any] | None, datetime]]:
        """For each suite, what its latest validation depended on, and its time."""
        with self.index.current():
            saved = self.index.summary.get(fold(str(table)), {}).get("latest", {})
            return {
                suite: (saved[suite or ""]["basis"], verdict.validated_at)
                for suite, (verdict, _) in self.latest(table).items()
            }

    def latest(self, table: TableName) -> dict[str | None, tuple[Verdict, Link]]:
        """Nothing from before a damaged object counts, since that object may have been a later failure."""
        with self.index.current():
            found = self.index.summary.get(fold(str(table)), {}).get("latest", {}).values()
            verdicts = [(_verdict(each), Link(*each["link"])) for each in found]
            return {v.suite: (v, link) for v, link in verdicts if v.position > self.index.damaged_to}

    def health(self) -> list[tuple[TableName, dict[str | None, int], datetime | None]]:
        """Each table, the failed warnings of each suite's latest validation, and its last pass."""
        with self.index.current():
            return [
                (
                    TableName.parse(known["table"]),
                    {each["suite"]: each["failed_warning"] for each in known["latest"].values()},
                    known["last_success"] and datetime.fromisoformat(known["last_success"]),
                )
                for known in self.index.summary.values()
            ]

    def failing(self, table: TableName) -> list[dict[str, Any]]:
        """For each suite's latest validation: its time, and its failed rules, each with the time since when."""
        with self.index.current():
            found = self.index.summary.get(fold(str(table)), {}).get("latest", {}).values()
            return [{key: each[key] for key in ("suite", "validated_at", "failing")} for each in found]

    def recent(self, table: TableName, suite: str, transaction: Transaction, most: int) -> list[dict[str, Any]]:
        """The suite's last whole-table validations, oldest first, as the caller may see them. It reads no others."""
        rows = self.index.rows()
        ours = pc.and_(pc.equal(pc.ascii_lower(rows["table_name"]), fold(str(table))), pc.equal(rows["suite"], suite))
        places = pc.indices_nonzero(pc.and_(ours, pc.is_null(rows["partial"])).combine_chunks())[-most:].to_pylist()
        rows = rows.select(["validation_id", "validated_at", "run_by", "observed_from", "results"])
        found: list[dict[str, Any]]
        found = pa.concat_tables([rows[:0], *(rows.slice(place, 1) for place in places)]).to_pylist()
        shown = {origin: _may_observe(transaction, origin) for origin in {row["observed_from"] for row in found}}
        for row in found:
            results = json.loads(row["results"])
            row["results"] = results if shown[row.pop("observed_from")] else without_observed(results)
            row["validated_at"] = row["validated_at"].isoformat()
        return found

    def read(self, link: Link, transaction: Transaction) -> dict[str, Any] | None:
        """From the archive itself, as the caller may see it. None if the object is missing or altered."""
        rows = self.index.chain.read(link)
        if rows is None:
            return None
        row: dict[str, Any] = rows.to_pylist()[0]
        row |= {name: json.loads(row[name]) for name in ("reads", "covered", "results")}
        if not _may_observe(transaction, row.pop("observed_from", None)):
            row["results"] = without_observed(row["results"])
        for name in ("basis", "views"):  # They are for sensors and the gate, and no evidence.
            row.pop(name, None)
        return row | {"validated_at": row["validated_at"].isoformat(), "object": link.key, "sha256": link.sha256}

    def history(self, columns: Sequence[str]) -> Screened:
        """DuckDB drops the observed values that a caller may not see, and only from the rows that a query wants."""
        return Screened(", ".join(_SCREENED if name == "results" else quote(name) for name in columns), self._flagged)

    def _flagged(self, transaction: Transaction) -> pa.Table:
        rows = self.index.rows()
        shown = [each for each in pc.unique(rows["observed_from"]).to_pylist() if _may_observe(transaction, each)]
        return rows.append_column("shown", pc.is_in(rows["observed_from"], pa.array(shown, pa.string())))


def _may_observe(transaction: Transaction, observed_from: str | None) -> bool:
    """By today's grants and tags, since the archive cannot forget."""
    return observed_from is not None and all(
        sees_whole(transaction.access, table) and not may_be_tagged(transaction, TableName.parse(table), columns)
        for table, columns in json.loads(observed_from).items()
    )


def _row(table: TableName, snapshot_id: str, found: Judgement, identity: str) -> dict[str, Any]:
    return {
        "table_name": str(table),
        "suite": found.suite,
        "validation_id": str(uuid.uuid4()),
        "snapshot_id": snapshot_id,
        "success": all(entry["success"] for entry in found.results),
        "evaluated": len(found.results),
        "failed_critical": found.failed("critical"),
        "failed_warning": found.failed("warning"),
        "run_by": identity,
        "partial": found.partial,
        "covers_suite": found.covers_suite,
        "reads": json.dumps({str(other): seen for other, seen in found.reads.items()}),
        "covered": json.dumps(sorted(found.covered)),
        "results": json.dumps(found.results),
        "batch": found.batch,
        "basis": json.dumps(found.basis),
        "views": json.dumps({str(view): seen for view, seen in found.views.items()}),
        "observed_from": json.dumps(
            {str(each): sorted(found.observed_from.get(each, ())) for each in sorted({table, *found.observed_from})}
        ),
    }


def sees_whole(access: Access, table_name: str) -> bool:
    """By the policy alone, since history outlives its tables."""
    table = TableName.parse(table_name)
    return access.may_read(table) and not access.row_filtered(table)


def _absorb(summary: Summary, sealed: Sealed) -> pa.Table:
    return pa.Table.from_pylist([_absorb_row(summary, row, sealed.link) for row in sealed.rows.to_pylist()], _INDEXED)


def _absorb_row(summary: Summary, row: dict[str, Any], link: Link) -> dict[str, Any]:
    results, at = json.loads(row["results"]), row["validated_at"].isoformat()
    if row["partial"] is None:
        blank: Summary = {"table": row["table_name"], "latest": {}, "last_success": None}
        known = summary.setdefault(fold(row["table_name"]), blank)
        if not row["failed_critical"]:
            known["last_success"] = at
        # A pass of no known suite opens nothing, so it must not displace a failure.
        if row["suite"] is not None or row["failed_critical"]:
            before = known["latest"].get(row["suite"] or "", {}).get("failing", ())
            since = {entry["name"]: entry["since"] for entry in before}
            failed = without_observed([entry for entry in results if not entry["success"]])
            known["latest"][row["suite"] or ""] = {
                "failing": [entry | {"since": since.get(entry["name"], at)} for entry in failed],
                "link": astuple(link),
                "suite": row["suite"],
                "snapshots": {row["table_name"]: row["snapshot_id"], **json.loads(row["reads"])},
                "failed_critical": [_failure(e) for e in results if not e["success"] and e["severity"] == "critical"],
                "failed_warning": row["failed_warning"],
                "covered": json.loads(row["covered"]),
                "basis": json.loads(row.get("basis", "null")),
                "views": json.loads(row.get("views", "{}")),
                "validated_at": at,
                "run_by": row["run_by"],
            }
    return row | {"object": link.key, "counts": list(filter(None, map(_counts, results)))}


def _counts(entry: dict[str, Any]) -> dict[str, Any] | None:
    rows, failed = entry["result"].get("element_count"), entry["result"].get("unexpected_count")
    if entry["error"] or rows is None or failed is None or not failed <= rows < 2**63:
        return None
    is_key = entry["type"] == "foreign_key"
    return {"rule": entry["name"], "is_key": is_key, "passed": int(rows - failed), "failed": int(failed)}


def _failure(entry: dict[str, Any]) -> str:
    if "tag" in entry:
        return f"{entry['name']} (the verifier's role needs `unmask` of {entry['tag']})"
    return f"{entry['name']} (error: {entry['error']})" if entry["error"] else str(entry["name"])


def _verdict(saved: dict[str, Any]) -> Verdict:
    return Verdict(
        position=saved["link"][0],
        suite=saved["suite"],
        snapshots={TableName.parse(table): seen for table, seen in saved["snapshots"].items()},
        failed_critical=saved["failed_critical"],
        covered=frozenset(saved["covered"]),
        validated_at=datetime.fromisoformat(saved["validated_at"]),
        run_by=saved["run_by"],
        views={TableName.parse(view): seen for view, seen in saved["views"].items()},
    )
