"""A validation as a ledger record: its stored row, and the summary of each suite's latest that the gate reads.

Beside the history's columns, a row has `covered`, the digests of the critical rules that it covered; `observed_from`
and `batch_from`, the columns behind its observed values and its slice, so that a later tag hides those; `views` and
`basis`, which tell when it is out of date; and `contents` and `origin`, which say what was validated.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple, dataclass
from datetime import datetime
from typing import NamedTuple

import pyarrow as pa

from karhutla_dq.names import TableName, fold
from karhutla_dq.protocol.actions import Json
from karhutla_dq.protocol.results import SanitizedResult
from karhutla_dq.warehouse.core.archive.chain import Link, Sealed
from karhutla_dq.warehouse.core.archive.index import Summary
from karhutla_dq.warehouse.core.catalog.origin_log import stored
from karhutla_dq.warehouse.core.ledger.basis import Basis
from karhutla_dq.warehouse.core.ledger.judgement import JudgedValidation
from karhutla_dq.warehouse.core.ledger.records import RecordType

FACTS = pa.schema(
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
SCOPE = pa.schema({"partial": pa.string(), "covers_suite": pa.bool_(), "reads": pa.string(), "batch": pa.string()})
_ORIGINS = pa.schema({"observed_from": pa.string(), "batch_from": pa.string()})
STORED = pa.schema(
    [
        *FACTS,
        *SCOPE,
        *_ORIGINS,
        *((name, pa.string()) for name in ("covered", "basis", "views", "contents", "origin", "builds", "results")),
        ("failed_digests", pa.string()),
    ]
)
# For the monitoring views, which would otherwise parse every result again after each start.
_COUNTS = pa.large_list(
    pa.struct({"rule": pa.large_string(), "is_key": pa.bool_(), "passed": pa.int64(), "failed": pa.int64()})
)
_INDEXED = pa.schema(
    [
        *FACTS,
        *SCOPE,
        *_ORIGINS,
        *((name, pa.string()) for name in ("object", "object_sha256", "contents")),
        ("results", pa.large_string()),
        ("counts", _COUNTS),
    ]
)


class RuleFailure(NamedTuple):
    digest: str
    result: Json
    """It may hold an observed value. Only the comparison with a waiver reads it."""


@dataclass(frozen=True)
class Verdict:
    """A suite's latest whole-table validation."""

    link: Link
    """Its object, and its position in the server's order."""
    validation_id: str
    validated_at: datetime
    run_by: str
    snapshots: Mapping[TableName, str | None]
    """Of its table, and of those that its critical rules read. None where the runner did not say."""
    covered: Collection[str]
    """The digests of the suite file's critical rules that it evaluated."""
    covers_suite: bool
    """True if those were all that the file had then."""
    failed: Sequence[SanitizedResult]
    """With no observed value."""
    failing_since: Mapping[str, datetime]
    """When each of those rules began to fail."""
    views: Mapping[TableName, str]
    """The id of each view that a report then read."""
    basis: Basis | None
    waivable: Mapping[str, RuleFailure]
    """The suite file's critical rules that failed with no error, by name."""

    @property
    def failed_critical(self) -> list[SanitizedResult]:
        return [entry for entry in self.failed if entry.blocks]


def row_of(table: TableName, snapshot_id: str, validation_id: str, found: JudgedValidation, identity: str) -> Json:
    """The columns of STORED, but for the time."""
    return {
        "table_name": str(table),
        "suite": found.suite,
        "validation_id": validation_id,
        "snapshot_id": snapshot_id,
        "success": all(entry.success for entry in found.results),
        "evaluated": len(found.results),
        "failed_critical": found.failed("critical"),
        "failed_warning": found.failed("warning"),
        "run_by": identity,
        "partial": found.partial,
        "covers_suite": found.covers_suite,
        "reads": json.dumps({str(other): seen for other, seen in found.reads.items()}),
        "covered": json.dumps(sorted(found.covered)),
        "failed_digests": json.dumps(found.failed_digests),
        "results": json.dumps([entry.model_dump() for entry in found.results]),
        "batch": found.batch,
        "batch_from": found.batch and json.dumps({str(table): found.batch_from}),
        "basis": json.dumps(found.basis and found.basis._asdict()),
        "contents": found.contents,
        "origin": found.origin and stored(found.origin),
        "views": json.dumps({str(view): seen for view, seen in found.views.items()}),
        "observed_from": json.dumps(
            {str(each): sorted(found.observed_from.get(each, ())) for each in sorted({table, *found.observed_from})}
        ),
    }


def _absorb(summary: Summary, sealed: Sealed) -> pa.Table:
    return pa.Table.from_pylist([_absorb_row(summary, row, sealed.link) for row in sealed.rows.to_pylist()], _INDEXED)


def _absorb_row(summary: Summary, row: Json, link: Link) -> Json:
    results, at = json.loads(row["results"]), row["validated_at"].isoformat()
    if row["partial"] is None:
        blank: Summary = {"table": row["table_name"], "latest": {}, "last_success": None}
        known = summary.setdefault(fold(row["table_name"]), blank)
        for table, build in json.loads(row.get("builds") or "{}").items():
            summary.setdefault(fold(table), {"table": table, "latest": {}, "last_success": None})["build"] = build
        if not row["failed_critical"]:
            known["last_success"] = at
        # A pass of no known suite opens nothing, so it must not displace a failure.
        if row["suite"] is not None or row["failed_critical"]:
            before = known["latest"].get(row["suite"] or "", {}).get("failed", ())
            since = {entry["name"]: entry["since"] for entry in before}
            known["latest"][row["suite"] or ""] = summarized(row, link, since)
    return row | {"object": link.key, "object_sha256": link.sha256, "counts": list(filter(None, map(_counts, results)))}


def summarized(row: Json, link: Link, failing_since: Mapping[str, str]) -> Json:
    """A stored row as the index's summary keeps it. `read_verdict` reads it back."""
    at = row["validated_at"].isoformat()
    failed = [SanitizedResult(**entry) for entry in json.loads(row["results"]) if not entry["success"]]
    digests = json.loads(row.get("failed_digests") or "{}")
    return {
        "link": astuple(link),
        "validation_id": row["validation_id"],
        "validated_at": at,
        "run_by": row["run_by"],
        "snapshots": {row["table_name"]: row["snapshot_id"], **json.loads(row["reads"])},
        "covered": json.loads(row["covered"]),
        "covers_suite": row["covers_suite"],
        "failed": [
            each.without_observed().model_dump() | {"since": failing_since.get(each.name, at)} for each in failed
        ],
        "waivable": {each.name: [digests[each.name], each.result] for each in failed if each.name in digests},
        "views": json.loads(row.get("views", "{}")),
        "basis": json.loads(row.get("basis", "null")),
    }


def _counts(entry: Json) -> Json | None:
    rows, failed = entry["result"].get("element_count"), entry["result"].get("unexpected_count")
    if entry["error"] or rows is None or failed is None or not failed <= rows < 2**63:
        return None
    name = entry["name"].encode(errors="replace")  # JSON can hold half a surrogate pair, and Arrow cannot
    return {"rule": name, "is_key": entry["type"] == "foreign_key", "passed": int(rows - failed), "failed": int(failed)}


def read_verdict(saved: Json) -> Verdict:
    """From the index's summary."""
    return Verdict(
        link=Link(*saved["link"]),
        validation_id=saved["validation_id"],
        covers_suite=saved["covers_suite"],
        validated_at=datetime.fromisoformat(saved["validated_at"]),
        run_by=saved["run_by"],
        snapshots={TableName.parse(table): seen for table, seen in saved["snapshots"].items()},
        covered=frozenset(saved["covered"]),
        failed=[SanitizedResult(**entry) for entry in saved["failed"]],
        failing_since={entry["name"]: datetime.fromisoformat(entry["since"]) for entry in saved["failed"]},
        views={TableName.parse(view): seen for view, seen in saved["views"].items()},
        basis=saved["basis"] and Basis(**saved["basis"]),
        waivable={name: RuleFailure(*each) for name, each in saved.get("waivable", {}).items()},
    )


VALIDATIONS = RecordType("dq", _INDEXED, _absorb, "validation_id")
