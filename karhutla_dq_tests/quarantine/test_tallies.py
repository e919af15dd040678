"""Which validations the views count, against a plain reading of the ledger."""

import random
from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace

import pyarrow as pa
import pytest

from karhutla_dq.project.project import Project
from karhutla_dq.warehouse.core.access.caller import Caller
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.catalog.storage import SharedTable, Storage
from karhutla_dq.warehouse.core.ledger.validations import _INDEXED
from karhutla_dq.warehouse.status.tallies import RULE_COLUMNS, Tallies
from karhutla_dq_tests.projects import write_files

FILES = {
    "config/project.yaml": {"timezone": "America/New_York"},
    "config/tables.yaml": {"tables": {"warehouse.main.daily": {"partition": {"column": "d", "start": "2024-01-01"}}}},
}


def expected(ledger, zone):
    standing, arrivals, whole, sliced = {}, {}, {}, set()
    for place, row in enumerate(ledger):
        table, suite, snapshot = row["table_name"].lower(), row["suite"], row["snapshot_id"]
        if suite is None:
            continue
        arrival = arrivals.setdefault((table, snapshot), row["validated_at"].astimezone(zone).date())
        if row["partial"] is None and (table, suite, snapshot) not in sliced:
            standing[table, suite, arrival] = whole[table, suite, snapshot] = place
        elif row["partial"] == "batch" and table.endswith("daily") and row["batch"].count("-") == 2:
            sliced.add((table, suite, snapshot))
            standing[table, suite, date.fromisoformat(row["batch"])] = place
    replaced = {whole.get(key) for key in sliced}
    counted = ((table, day, place) for (table, _, day), place in standing.items() if place not in replaced)
    return sorted((table, day, rule["failed"]) for table, day, place in counted for rule in ledger[place]["counts"])


@pytest.mark.parametrize("seed", range(5))
def test_each_suite_and_day_is_counted_from_its_latest_validation_however_the_ledger_grew(tmp_path, request, seed):
    project, draw, ledger = Project(write_files(tmp_path, FILES)), random.Random(seed), []
    tallies = Tallies(project, SimpleNamespace(rows=lambda: pa.Table.from_pylist(ledger, _INDEXED)))
    storage = Storage(project, {"karhutla_days": lambda _: SharedTable(RULE_COLUMNS, tallies.rows)}, {})
    request.addfinalizer(storage.close)
    now = datetime(2024, 3, 8, tzinfo=UTC)  # the clocks change two days later
    for _ in range(25):
        with storage.reading(Access(project, Caller("local:reporter"))) as reading:
            rows = reading.query("FROM karhutla_days()").reader.read_all().to_pylist()
        found = sorted((row["table_name"].lower(), row["event_date"], row["failed"]) for row in rows)
        assert found == expected(ledger, project.settings.timezone)
        for _ in range(draw.randrange(8)):
            now += timedelta(hours=draw.randrange(3))
            batch = draw.choice([None] * 9 + ["2024-03-09", "2024-03-10", "2024-03", "north"])
            counts = {"rule": "r", "is_key": False, "passed": 0, "failed": len(ledger)}
            ledger.append(
                {
                    "table_name": f"warehouse.main.{draw.choice(['daily', 'DAILY', 'other'])}",
                    "suite": draw.choice(["a", "b", None]),
                    "validation_id": str(len(ledger)),
                    "snapshot_id": str(len(ledger) // 6 + draw.randrange(2)),
                    "validated_at": now,
                    "partial": "batch" if batch else draw.choice([None, None, None, "sample"]),
                    "batch": batch,
                    "counts": [counts] * draw.randrange(3),
                }
            )
    assert found
