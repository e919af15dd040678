"""Every way in which a caller reads past validations. The archive cannot forget, so today's grants and tags apply."""

import json
from collections.abc import Callable, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from karhutla_dq.names import TableName, fold, quote
from karhutla_dq.protocol.actions import Json
from karhutla_dq.protocol.results import OBSERVED_IN_JSON, SanitizedResult
from karhutla_dq.protocol.status import PastValidation
from karhutla_dq.warehouse.core.access.governor import SharedTable
from karhutla_dq.warehouse.core.access.masks import may_be_tagged
from karhutla_dq.warehouse.core.archive.chain import Link
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.core.ledger.ledger import Ledger
from karhutla_dq.warehouse.core.ledger.validations import FACTS, SCOPE

LEDGER_COLUMNS = [*FACTS.names, *SCOPE.names, "object", "results"]
RESULT_COLUMNS = [*FACTS.names, "results"]

_SCREENED = {
    "results": f"if(observed_shown, results, regexp_replace(results, '{OBSERVED_IN_JSON}', '', 'g')) AS results",
    "batch": "if(batch_shown, batch, NULL) AS batch",
}


def as_table(ledger: Ledger, columns: Sequence[str]) -> SharedTable:
    """DuckDB drops what a caller may not see, and only from the rows that a query wants."""

    def flagged(transaction: Transaction) -> pa.Table:
        rows = ledger.index.rows()
        rows = rows.append_column("observed_shown", _each(rows["observed_from"], partial(_may_observe, transaction)))
        if "batch" in columns:
            rows = rows.append_column("batch_shown", _each(rows["batch_from"], partial(_may_see_batch, transaction)))
        return rows

    return SharedTable(", ".join(_SCREENED.get(name, quote(name)) for name in columns), flagged)


def recent(
    ledger: Ledger, transaction: Transaction, table: TableName, suite: str, most: int
) -> list[tuple[PastValidation, list[SanitizedResult]]]:
    """The suite's last whole-table validations, oldest first, each with its results."""
    rows = ledger.index.rows()
    ours = pc.and_(pc.equal(pc.ascii_lower(rows["table_name"]), fold(str(table))), pc.equal(rows["suite"], suite))
    places = pc.indices_nonzero(pc.and_(ours, pc.is_null(rows["partial"])).combine_chunks())[-most:].to_pylist()
    rows = rows.select(["validation_id", "validated_at", "run_by", "observed_from", "results"])
    found: list[Json] = pa.concat_tables([rows[:0], *(rows.slice(place, 1) for place in places)]).to_pylist()
    shown = {origin: _may_observe(transaction, origin) for origin in {row["observed_from"] for row in found}}
    return [(PastValidation(**row), _results(row, shown[row["observed_from"]])) for row in found]


def cited(ledger: Ledger, transaction: Transaction, link: Link) -> Json | None:
    """A whole-table validation as a report's evidence, from the archive itself. None if it is missing or altered."""
    rows = ledger.index.chain.read(link)
    if rows is None:
        return None
    (stored,) = rows.to_pylist()
    row = {name: stored[name] for name in (*FACTS.names, *SCOPE.names, "covered", "results")}
    row |= {name: json.loads(row[name]) for name in ("reads", "covered")}
    place = {"object": link.key, "sha256": link.sha256}
    results = [entry.model_dump() for entry in _results(row, _may_observe(transaction, stored.get("observed_from")))]
    return row | {"validated_at": row["validated_at"].isoformat(), "results": results} | place


def _results(row: Json, observed_shown: bool) -> list[SanitizedResult]:
    results = [SanitizedResult(**entry) for entry in json.loads(row["results"])]
    return results if observed_shown else [entry.without_observed() for entry in results]


def _may_observe(transaction: Transaction, origin: str | None) -> bool:
    return origin is not None and all(
        transaction.access.sees_whole(table) and not may_be_tagged(transaction, table, columns)
        for table, columns in _columns(origin).items()
    )


def _may_see_batch(transaction: Transaction, origin: str | None) -> bool:
    """A slice's label tells of the columns that chose its rows: a day is one of their values."""
    return not any(may_be_tagged(transaction, *each, masked=True) for each in _columns(origin or "{}").items())


def _columns(origin: str) -> dict[TableName, list[str]]:
    return {TableName.parse(table): columns for table, columns in json.loads(origin).items()}


def _each(origins: pa.ChunkedArray, allowed: Callable[[str | None], bool]) -> pa.ChunkedArray:
    return pc.is_in(origins, pa.array(list(filter(allowed, pc.unique(origins).to_pylist())), pa.string()))
