import shutil
from collections import Counter
from random import Random

import duckdb
import pyarrow as pa
import pytest

from karhutla_dq.errors import Refused
from karhutla_dq.warehouse.core.catalog import fingerprints, writelog
from karhutla_dq_tests.warehouse.storage.conftest import name, policy

CREATE = "CREATE OR REPLACE TABLE t AS SELECT range AS id, 'v' || range % 3 AS v FROM range({n})"
APPENDS = [
    "INSERT INTO t (id, v) VALUES ({n}, 'one')",
    "INSERT INTO T SELECT * FROM t WHERE id % 4 = {n} % 4 LIMIT 50",
    "INSERT INTO t FROM t WHERE false",
    "INSERT INTO t (id) VALUES ({n}); INSERT INTO warehouse.t (id) FROM range({n})",
    "ingest append",
]
REWRITES = [
    CREATE,
    "ingest replace",
    "UPDATE t SET v = v",
    "UPDATE t SET v = 'new' WHERE id = {n}",
    "DELETE FROM t WHERE id % 5 = {n} % 5",
    "DELETE FROM t WHERE false",
    "TRUNCATE t",
    "MERGE INTO t USING range({n}) r ON id = range WHEN NOT MATCHED THEN INSERT (id) VALUES (range)",
    "INSERT INTO t (id) VALUES ({n}); DELETE FROM t WHERE id = 0; INSERT INTO t (id) VALUES (0)",
    "ALTER TABLE t ADD w INT; ALTER TABLE t DROP w",
    "ALTER TABLE t RENAME TO old; CREATE TABLE t AS FROM old; DROP TABLE old",
    "ALTER TABLE t RENAME TO old; ALTER TABLE old RENAME TO t",
]


def appended(snapshot_id):
    return f"FROM karhutla_appended('warehouse.main.t', '{snapshot_id}')"


@pytest.mark.parametrize("seed", range(3))
def test_every_write_changes_the_snapshot_and_only_appends_are_offered_as_new_rows(store, seed):
    here, random = store(), Random(seed)
    here.sql(CREATE.format(n=20))
    seen, grown_from = {here.snapshot("t")}, {}
    for _ in range(50):
        previous = here.snapshot("t")
        grown_from[previous] = Counter(here.sql("FROM t"))
        write = random.choice(APPENDS if random.random() < 0.6 else REWRITES)
        if write.startswith("ingest"):
            here.ingest("t", pa.table({"id": [1, 2], "v": ["a", None]}), write.split()[1])
        else:
            here.sql(write.format(n=random.randrange(1, 30)))
        now = here.snapshot("t")
        assert now not in seen, write
        seen.add(now)
        if random.random() < 0.1:
            here.restart()
            assert here.snapshot("t") == now
        if write in REWRITES:
            grown_from = {}
            assert here.refusal(appended(previous)).startswith("FAILED_PRECONDITION"), write
        for snapshot_id, rows in grown_from.items():
            assert rows + Counter(here.sql(appended(snapshot_id))) == Counter(here.sql("FROM t")), write


def test_appended_rows_are_found_across_row_groups_deletes_and_checkpoints(store):
    here = store()
    here.sql(CREATE.format(n=400_000))
    here.sql("DELETE FROM t WHERE id % 3 > 0")
    before = here.snapshot("t")
    here.sql("INSERT INTO t SELECT -range, 'new' FROM range(300_000)")
    here.refusal("INSERT INTO t SELECT if(range < 200_000, 1, error('no')), 'lost' FROM range(300_000)")
    here.sql("INSERT INTO t VALUES (5, 'new')")
    for _ in range(2):
        assert here.sql(f"SELECT v, count(*) {appended(before)} GROUP BY v") == [("new", 300_001)]
        here.restart()


def test_a_snapshot_scans_nothing_after_a_load_an_append_or_a_restart(store, monkeypatch):
    here, scans, real = store(), [], fingerprints.take
    monkeypatch.setattr(fingerprints, "take", lambda run, stored: scans.append(stored.table) or real(run, stored))
    here.sql(CREATE.format(n=10))
    here.snapshot("t")
    here.restart()
    here.sql("INSERT INTO t VALUES (1, 'a')")
    last = here.snapshot("t")
    here.restart()
    assert here.snapshot("t") == last
    assert scans == [name("t")]


def test_appended_rows_are_masked_and_filtered_like_the_table(store):
    reader = {"catalogs": {"warehouse": ["read"]}, "row_filters": {"warehouse.main.t": "id > 100"}}
    here = store(
        {
            "config/policy.yaml": policy(loader={"catalogs": {"warehouse": ["read", "write"]}}, reader=reader),
            "config/classification.yaml": {"tags": {"x": {"mask": "redact"}}, "columns": {"warehouse.main.t.v": "x"}},
        }
    )
    here.sql(CREATE.format(n=200))
    before = here.snapshot("t")
    here.sql("INSERT INTO t VALUES (1, 'a'), (500, 'b')")
    assert here.sql(appended(before), "reader") == [(500, "****")]
    assert "PERMISSION_DENIED" in here.refusal(appended(before), "stranger")
    with here.reading("reader") as reading:
        assert reading.appended_since(name("t"), before) and not reading.appended_since(name("t"), "0" * 64)


def test_a_column_named_rowid_cannot_pass_for_the_row_numbers(store):
    here = store()
    here.sql("CREATE TABLE t AS SELECT 5 AS RowId")
    before = here.snapshot("t")
    here.sql("INSERT INTO t VALUES (0)")
    assert here.snapshot("t") != before
    assert "FAILED_PRECONDITION" in here.refusal(appended(before))


def test_a_file_edited_while_the_server_was_down_has_a_new_snapshot(store):
    here = store()
    here.sql(CREATE.format(n=10))
    first = here.snapshot("t")
    here.sql("INSERT INTO t VALUES (10, 'a')")
    second = here.snapshot("t")
    here.storage.close()
    with duckdb.connect(here.project.state / "warehouse.duckdb") as file:
        file.execute("UPDATE t SET v = 'edited' WHERE id = 3; CREATE TABLE brought_in AS SELECT 1")
    here.restart()
    assert here.snapshot("t") not in (first, second)
    assert "FAILED_PRECONDITION" in here.refusal(appended(first))
    assert here.sql("FROM brought_in") == [(1,)]


def test_a_reading_keeps_its_snapshot_and_rows_while_others_write(store):
    here = store()
    here.sql(CREATE.format(n=10))
    with here.reading() as reading:
        before = reading.snapshot(name("T"))
        here.sql("DELETE FROM t; DROP TABLE t")
        assert reading.snapshot(name("t")) == before and str(before.table) == "warehouse.main.t"
        assert reading.query("FROM t").reader.read_all().num_rows == before.rows == 10
    with here.reading() as reading, pytest.raises(Refused, match="NOT_FOUND"):
        reading.snapshot(name("t"))


def test_a_copy_of_the_running_warehouse_has_the_same_snapshots_for_every_type(store, tmp_path):
    here, restored = store(), store()
    with duckdb.connect() as plain:
        every_type = plain.sql("SELECT * EXCLUDE (large_enum, medium_enum) FROM test_all_types()").to_arrow_table()
    here.ingest("s.all_types", every_type, "create")
    here.sql(f"{CREATE.format(n=10)}; CREATE VIEW v AS FROM t; INSERT INTO s.all_types FROM s.all_types")
    before = here.snapshot("t")
    here.sql("INSERT INTO t VALUES (10, 'a')")
    here.storage.copy_to(tmp_path / "copy")
    shutil.copytree(tmp_path / "copy", restored.project.state, dirs_exist_ok=True)
    restored.restart()
    assert [restored.snapshot(table) for table in ("t", "s.all_types")] == list(
        map(here.snapshot, ("t", "s.all_types"))
    )
    assert restored.sql(appended(before)) == [(10, "a")]
    assert restored.sql("SELECT count(*) FROM v") == [(11,)]


def test_the_latest_appends_outlast_a_restart_and_each_costs_the_log_the_same(store, monkeypatch):
    monkeypatch.setattr(writelog, "REMEMBERED_APPENDS", 30)
    tables = store()
    tables.sql(CREATE.format(n=3))
    snapshots, sizes = [], []
    for _ in range(40):
        snapshots.append(tables.snapshot("t"))
        tables.sql("INSERT INTO t VALUES (1, 'one')")
        sizes.append((tables.project.state / "warehouse.duckdb.wal").stat().st_size)
    assert sizes[-1] - sizes[-2] < 2 * (sizes[3] - sizes[2])
    tables.restart()
    assert len(tables.sql(appended(snapshots[-30]))) == 30
    assert "not known to have only grown" in tables.refusal(appended(snapshots[-31]))
