import errno
import random
import threading
from collections import Counter

import duckdb
import pytest

from karhutla_dq.errors import Refused
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.warehouse.core.access.caller import Caller
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.catalog.storage import Storage, Writing
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.quarantine import sides
from karhutla_dq.warehouse.quarantine.split import split
from karhutla_dq_tests.projects import rule, suite, write_files

POSITIVE = rule("column_values_to_be_between", {"name": "positive"}, column="amount", min_value=0, mostly=0.1)


def named(name, kind, severity="critical", **arguments):
    return rule(kind, {"name": name, "severity": severity}, **arguments)


def three_tables(shop):
    return [shop.rows(f"FROM @orders_{part}") for part in ("tagged", "valid", "quarantine")]


def test_critical_rules_set_rows_aside_whatever_their_mostly_and_warnings_only_tag(shop):
    shop.configure(
        POSITIVE,
        named("one id", "column_values_to_be_unique", column="id"),
        named("it's {noted}", "column_values_to_not_be_null", "warning", column="note"),
        named("few", "table_row_count_to_equal", value=1),
    )
    shop.load("FROM (VALUES (1, 5, 'a'), (2, -1, NULL), (3, 5, 'a'), (3, 5, 'a'), (4, NULL, NULL)) t(id, amount, note)")
    assert shop.split() == {"new": True, "rows": 5, "quarantined": 3, "skipped": {}}
    tagged = [(1, []), (2, ["it's {noted}", "positive"]), (3, ["one id"]), (3, ["one id"]), (4, ["it's {noted}"])]
    assert shop.rows("SELECT id, _dq_failed_rules FROM @orders_tagged ORDER BY id") == tagged
    assert shop.rows("SELECT id, _dq_failed_rules FROM @orders_valid") == [tagged[0], tagged[4]]
    assert shop.rows("SELECT id, _dq_failed_rules FROM @orders_quarantine") == tagged[1:4]


def test_every_kind_of_row_rule_tags_as_many_rows_as_validation_counts(shop):
    rules = [
        named("range", "column_values_to_be_between", column="x", max_value=90),
        named("present", "column_values_to_not_be_null", column="x"),
        named("unique", "column_values_to_be_unique", column="k"),
        named("unique_where", "column_values_to_be_unique", column="k", row_condition="i > 70000"),
        named("compound", "compound_columns_to_be_unique", column_list=["k", "x"]),
        named("rising", "column_values_to_be_increasing", column="i"),
        named("z", "column_value_z_scores_to_be_less_than", column="x", threshold=1.5, double_sided=True),
        named("outlier", "column_values_to_not_be_outliers", column="x", multiplier=0.3),
        named("lookahead", "column_values_to_match_regex", column="day", regex="^(?!2013)"),
        named("date", "column_values_to_match_strftime_format", column="day", strftime_format="%Y-%m-%d"),
        named("pair", "column_pair_values_a_to_be_greater_than_b", column_A="i", column_B="k"),
    ]
    shop.configure(*rules, references={"known": {"columns": ["k"], "table": "@orders", "to": ["i"]}})
    shop.load("""
        SELECT if(n % 997 = 0, n - 5, n) AS i, (hash(n) % 200000)::INT AS k,
               CASE n % 101 WHEN 0 THEN NULL WHEN 1 THEN 'NaN'::DOUBLE ELSE hash(n, 1) % 100 END AS x,
               (2012 + n % 3) || '-' || (1 + n % 13) || '-' || (1 + n % 31) AS day
        FROM range(130000) t(n)""")
    shop.write("DELETE FROM @orders WHERE i % 11 = 0")
    shop.split()
    counted = {name: entry["result"]["unexpected_count"] for name, entry in shop.validate("@orders").items()}
    assert len(counted) == 12 and all(counted.values())
    tags = "SELECT rule, count(*) FROM (SELECT unnest(_dq_failed_rules) AS rule FROM @orders_quarantine) GROUP BY 1"
    assert dict(shop.rows(tags)) == counted
    wrong = "list_contains(_dq_failed_rules, 'present') <> coalesce(isnan(x), true)"
    assert shop.rows(f"SELECT count(*) FROM @orders_tagged WHERE {wrong}") == [(0,)]
    valid = shop.rows("SELECT i, k FROM @orders_valid")
    kept = set(valid)
    assert valid and valid == [row for row in shop.rows("SELECT i, k FROM @orders") if row in kept]


def test_two_suites_that_give_one_name_to_different_rules_are_told_apart(shop):
    shop.configure()
    mild = named("positive", "column_values_to_be_between", "warning", column="amount", min_value=5)
    for name, entry in {"hard": POSITIVE, "soft": mild}.items():
        shop.warehouse.write_files({shop.name(f"suites/@orders/{name}.json"): suite(entry, name=name)})
    shop.load("SELECT unnest([-1, 1]) AS amount")
    shop.split()
    assert shop.rows("SELECT amount, _dq_failed_rules FROM @orders_valid") == [(1, ["soft.positive"])]


class Local:
    """The warehouse's storage in this process, with a quarantine on the table t."""

    def __init__(self, folder):
        rules = [
            POSITIVE,
            named("one", "column_values_to_be_unique", column="id"),
            named("small", "column_values_to_be_between", "warning", column="amount", max_value=8),
            named("once", "column_values_to_be_unique", "warning", column="code"),
        ]
        files = {"config/tables.yaml": "tables: {warehouse.main.t: {quarantine: }}"}
        self.project = Project(write_files(folder, files | {"suites/warehouse.main.t.json": suite(*rules)}))
        self.loader = Access(self.project, Caller("local:loader"))
        self.storage = Storage(self.project, {}, {})

    def split(self, *statements):
        with self.storage.writing(self.loader) as writing:
            for sql in statements:
                writing.execute(sql)
            split(self.project, writing, TableName.qualify("t"))

    def rows(self, sql):
        with self.storage.reading(self.loader) as reading:
            return [tuple(row.values()) for row in reading.query(sql).reader.read_all().to_pylist()]

    def snapshot(self, name):
        with self.storage.reading(self.loader) as reading:
            return reading.snapshot(TableName.qualify(name))

    def restart(self, meanwhile="SELECT 1"):
        self.storage.close()
        with duckdb.connect(self.project.state / "warehouse.duckdb") as file:
            file.execute(meanwhile)
        self.storage = Storage(self.project, {}, {})


@pytest.fixture
def local(tmp_path):
    local = Local(tmp_path)
    local.split("CREATE TABLE t AS SELECT range AS id, range - 1 AS amount, range::TEXT AS code FROM range(6)")
    yield local
    local.storage.close()


@pytest.mark.parametrize("most_bits", [2**25, 0])
def test_a_split_after_any_change_holds_what_a_first_split_would(local, monkeypatch, most_bits):
    monkeypatch.setattr(sides, "_MOST_BITS", most_bits)
    draw, rows, before = random.Random(most_bits), [], {}

    def new_row():
        # DuckDB gives many of these codes the same hash.
        code = f"1234567{draw.randrange(10)}1234567{draw.randrange(10)}"
        return draw.randrange(3000), draw.randrange(-1, 10), draw.choice([code, str(draw.random())])

    for _ in range(30):
        place = draw.randrange(len(rows) * draw.choice([0, 3]) // 4, len(rows) + 1)
        rows[place : place + draw.randrange(3)] = draw.choice([[], [new_row()], rows[-1:]])
        rows += [new_row() for _ in range(draw.randrange(1, 5))]
        local.split(f"TRUNCATE t; INSERT INTO t VALUES {', '.join(map(str, rows))}")
        ids, codes = Counter(row[0] for row in rows), Counter(row[2] for row in rows)
        wanted = {True: [], False: []}
        for key, amount, code in rows:
            broken = {"once": codes[code] > 1, "one": ids[key] > 1, "positive": amount < 0, "small": amount > 8}
            wanted[broken["one"] or broken["positive"]].append((key, amount, code, [*filter(broken.get, broken)]))
        valid, aside = local.rows("FROM t_valid"), local.rows("FROM t_quarantine")
        assert ([row[:4] for row in valid], [row[:4] for row in aside]) == (wanted[False], wanted[True])
        assert sorted(local.rows("FROM t_tagged")) == sorted(valid + aside)
        after = {row[:3]: row[4] for row in valid + aside if ids[row[0]] == 1}
        assert all(after[row] == before[row] for row in after.keys() & before.keys())
        before = after


def test_a_row_of_any_type_keeps_its_time_and_a_change_to_any_value_reaches_the_valid_table(local):
    values = {
        "JSON": ("'[1]'", "'[1 ]'"),
        "ENUM('a', 'b')": ("'a'", "'b'"),
        "UUID": (f"'{0:032}'", f"'{1:032}'"),
        "MAP(TEXT, INT)": ("MAP {'a': 1}", "MAP {'a': NULL}"),
        "STRUCT(a TEXT, b INT[])": ("{a: 'x', b: []}", "{a: 'x', b: NULL}"),
        "UNION(n INT, s TEXT)": ("1", "'1'::TEXT"),
        "BIT": ("'01'", "'001'"),
        "BLOB": ("'a'", "'A'"),
        "TIMETZ": ("'10:00:00+01'", "'09:00:00+00'"),
        "TIMESTAMP_NS": ("'2024-01-01 00:00:00.000000001'", "'2024-01-01 00:00:00.000000002'"),
        "INT[2]": ("[1, 2]", "[2, 1]"),
        "HUGEINT": ("0", "-1"),
    }
    columns = ", ".join(f"CAST({old} AS {kind}) AS c{place}" for place, (kind, (old, _)) in enumerate(values.items()))
    local.split(f"CREATE OR REPLACE TABLE t AS SELECT range AS id, 1 AS amount, NULL AS code, {columns} FROM range(40)")
    as_text = "SELECT COLUMNS('^c[0-9]')::TEXT FROM {}".format
    for place, (_, new) in enumerate(values.values()):
        local.split(f"UPDATE t SET c{place} = {new} WHERE id = {39 - place}")
        assert local.rows(as_text("t_valid")) == local.rows(as_text("t"))
        assert local.rows("SELECT count(DISTINCT _ingested_at) FROM t_tagged") == [(place + 2,)]


@pytest.mark.parametrize("kind", ["FLOAT", "DOUBLE"])
def test_a_zero_that_changes_its_sign_reaches_the_valid_table(local, kind):
    load = "CREATE OR REPLACE TABLE t AS SELECT range AS id, if(id = 5, '{}', '0.0')::{} AS amount FROM range(6)"
    local.split(load.format("0.0", kind))
    local.split(load.format("-0.0", kind))
    assert local.rows("SELECT amount::TEXT FROM t_valid") == [("0.0",)] * 5 + [("-0.0",)]


def test_many_copies_of_one_row_keep_their_times(local):
    local.split("INSERT INTO t SELECT NULL, 1, NULL FROM range(50000)")
    local.split("INSERT INTO t VALUES (NULL, 1, NULL)")
    assert local.rows("SELECT count(*) FROM t_valid GROUP BY _ingested_at ORDER BY _ingested_at") == [
        (5,),
        (50000,),
        (1,),
    ]


def test_a_write_to_one_of_the_three_changes_no_other_and_the_next_split_undoes_it(local):
    before, snapshot = local.rows("FROM t_tagged ORDER BY id"), local.snapshot("t_tagged")
    for sql in ("DELETE FROM t_valid", "DROP TABLE t_quarantine", "ALTER TABLE t_valid RENAME TO loose"):
        with local.storage.writing(local.loader) as writing:
            writing.execute(sql)
        assert (local.rows("FROM t_tagged ORDER BY id"), local.snapshot("t_tagged")) == (before, snapshot)
        local.split()
        assert local.rows("FROM t_valid") == before[1:]
        snapshot = local.snapshot("t_tagged")
    with local.storage.writing(local.loader) as writing:
        writing.execute("DELETE FROM t_tagged")
    assert (local.rows("FROM t_tagged"), local.rows("FROM t_valid")) == ([], before[1:])


def test_the_tagged_table_keeps_its_snapshot_through_a_restart_and_a_backup(local, tmp_path):
    snapshot = local.snapshot("t_tagged")
    local.storage.copy_to(tmp_path / "backup")
    local.restart()
    assert local.snapshot("t_tagged") == snapshot
    local.storage.close()
    (tmp_path / "backup/warehouse.duckdb").replace(local.project.state / "warehouse.duckdb")
    local.restart()
    assert local.snapshot("t_tagged") == snapshot
    local.restart("DELETE FROM t_valid WHERE id = 3")
    assert local.snapshot("t_tagged") != snapshot


def test_a_backup_that_is_opened_beside_the_warehouse_shows_its_own_tagged_rows(local, tmp_path):
    local.storage.copy_to(tmp_path / "backup")
    local.split("INSERT INTO t VALUES (9, 1, 'later')")
    local.storage.close()
    with duckdb.connect(local.project.state / "warehouse.duckdb") as file:
        file.execute(f"ATTACH '{tmp_path}/backup/warehouse.duckdb' AS yesterday")
        assert file.sql("SELECT count(*) FROM yesterday.t_tagged").fetchall() == [(6,)]
    local.storage = Storage(local.project, {}, {})


def test_no_row_has_been_appended_to_the_tagged_table_since_its_own_snapshot(local):
    since = local.snapshot("t_tagged").snapshot_id
    assert local.rows(f"FROM karhutla_appended('warehouse.main.t_tagged', '{since}')") == []


def test_rows_keep_their_times_when_the_tagged_table_is_dropped(local):
    before = local.rows("FROM t_tagged")
    local.split("DROP TABLE t_tagged")
    assert local.rows("FROM t_tagged") == before


@pytest.mark.parametrize("change", ["t_valid ALTER id TYPE INT", "t_quarantine RENAME code TO other"])
def test_a_side_that_was_altered_while_the_warehouse_was_down_is_made_again(local, change):
    before = local.snapshot("t_valid").columns, [row[:4] for row in local.rows("FROM t_tagged")]
    local.restart(f"ALTER TABLE {change}")
    local.split()
    assert local.snapshot("t_valid").columns == local.snapshot("t_quarantine").columns == before[0]
    assert [row[:4] for row in local.rows("FROM t_tagged")] == before[1]


def test_a_side_that_was_dropped_while_the_warehouse_was_down_is_made_again(local):
    local.restart("DROP TABLE t_valid")
    local.split()
    assert local.rows("SELECT count(*) FROM t_tagged") == [(6,)]


@pytest.mark.parametrize("change", ["INSERT INTO t VALUES (9, 1, 'x'); DELETE FROM t WHERE id = 2", "TRUNCATE t"])
def test_a_failure_while_writing_the_last_table_undoes_the_others(local, monkeypatch, change):
    def full_disk(self, sql, values=None):
        if sql.startswith("CREATE") and "t_quarantine" in sql:
            raise OSError(errno.ENOSPC, "No space left on device")
        return Transaction.run(self, sql, values)

    before = [local.rows(f"FROM t_{part}") for part in ("tagged", "valid", "quarantine")]
    monkeypatch.setattr(Writing, "run", full_disk)
    with pytest.raises(Refused, match="No space left"):
        local.split(change)
    assert [local.rows(f"FROM t_{part}") for part in ("tagged", "valid", "quarantine")] == before


def test_a_repaired_row_moves_to_valid_and_a_rerun_changes_nothing(shop):
    shop.configure(POSITIVE)
    shop.load("FROM (VALUES (1, 5), (2, -1)) t(rowid, amount)")
    shop.split()
    before = three_tables(shop)
    shop.split()
    assert three_tables(shop) == before
    shop.write("UPDATE @orders SET amount = 1 WHERE amount < 0")
    shop.split()
    _, (kept, repaired), aside = three_tables(shop)
    assert (kept, repaired[:3], aside) == (before[1][0], (2, 1, []), [])
    assert repaired[3] > kept[3]


@pytest.mark.parametrize("text", ["TEXT", "TEXT COLLATE nocase"])
def test_each_unchanged_row_keeps_its_time_through_any_reload(shop, text):
    shop.configure(POSITIVE)
    draw = random.Random(8)
    choices = [
        ("1", "-1", "NULL", "'NaN'"),
        ("'a'", "'A'"),
        ("[]", "NULL"),
        ("'1 month'", "'30 days'"),
        ("0.00", "-0.01"),
    ]
    shop.write(f"CREATE TABLE @orders (amount DOUBLE, code {text}, list INT[], span INTERVAL, cents DECIMAL(38,2))")
    rows, before = [], Counter()
    for step in range(8):
        rows = [row for row in rows if step % 3 == 0 or draw.random() < 0.8]
        rows += [tuple(map(draw.choice, choices)) for _ in range(25)]
        if step % 2:
            draw.shuffle(rows)
        shop.write(f"TRUNCATE @orders; INSERT INTO @orders VALUES {', '.join('(' + ', '.join(r) + ')' for r in rows)}")
        shop.split()
        by_side = sorted(rows, key=lambda row: row[0] == "-1")
        times = shop.rows("SELECT _ingested_at FROM @orders_valid") + shop.rows(
            "SELECT _ingested_at FROM @orders_quarantine"
        )
        after = Counter(zip(by_side, times, strict=True))
        could_keep = Counter(rows) & Counter(row for row, _ in before.elements())
        assert Counter(row for row, _ in (after & before).elements()) == could_keep
        assert len({time for _, time in after - before} - {time for _, time in before}) == 1
        assert not {time for _, time in after - before} & {time for _, time in before}
        before = after
    assert "split_is_exact" not in shop.failed()


@pytest.mark.parametrize(
    ("kind", "arguments", "cause"),
    [
        ("column_values_to_not_be_null", {"column": "amuont"}, "Did you mean 'amount'"),
        (
            "column_values_to_be_between",
            {"column": "note", "min_value": "2020-01-01", "parse_strings_as_datetimes": True},
            "refused its query",
        ),
    ],
)
def test_a_rule_that_cannot_be_evaluated_stops_the_split_only_if_it_is_critical(shop, kind, arguments, cause):
    shop.configure(POSITIVE)
    shop.load("SELECT 1 AS amount, 'secret' AS note")
    shop.split()
    before = three_tables(shop)
    shop.write("INSERT INTO @orders VALUES (-1, 'secret')")
    shop.configure(POSITIVE, named("odd", kind, **arguments))
    with pytest.raises(Refused, match=f"FAILED_PRECONDITION.*critical rule odd.*{cause}") as refusal:
        shop.split()
    assert "secret" not in str(refusal.value)
    assert three_tables(shop) == before

    shop.configure(POSITIVE, named("odd", kind, "warning", **arguments))
    reply = shop.split()
    assert reply["quarantined"] == 1 and cause in reply["skipped"]["odd"]
    listed = "SELECT expectation_name FROM dq_expectations_summary WHERE table_name = '@orders'"
    assert shop.rows(listed) == [("positive",)]


def test_a_reader_never_meets_half_a_split(shop):
    shop.configure(POSITIVE)
    shop.load("SELECT 1 AS amount")
    shop.split()

    def grow():
        for _ in range(5):
            shop.write("INSERT INTO @orders VALUES (1), (-1)")
            shop.split()

    (writer := threading.Thread(target=grow)).start()
    count = "(SELECT count(*) FROM @orders_{})".format
    while writer.is_alive():
        assert shop.rows(f"SELECT {count('tagged')} - {count('valid')} - {count('quarantine')}") == [(0,)]
    assert shop.rows(f"SELECT {count('tagged')}") == [(11,)]


def test_what_cannot_be_split_is_refused_with_its_cause(shop):
    shop.configure(POSITIVE, quarantine=False)
    shop.load("SELECT 1 AS amount, now() AS _INGESTED_AT")
    with pytest.raises(Refused, match="no `quarantine`"):
        shop.split()
    shop.configure(POSITIVE)
    with pytest.raises(Refused, match="has a column _ingested_at"):
        shop.split()
    shop.load("SELECT 1 AS amount")
    with pytest.raises(Refused, match="PERMISSION_DENIED"):
        shop.split("verifier")
    shop.load("SELECT 'mine' AS own", "@orders_valid")
    with pytest.raises(Refused, match="orders_valid, which no split made"):
        shop.split()
    shop.warehouse.write_files({shop.name("suites/@orders.json"): "{"})
    with pytest.raises(Refused, match="not valid JSON"):
        shop.split()
    assert shop.rows("FROM @orders_valid") == [("mine",)]


def test_a_zero_that_changes_its_sign_in_the_valid_table_is_found(shop):
    shop.configure(POSITIVE)
    shop.load("SELECT unnest(['0.0', '-0.0', 'NaN', NULL])::DOUBLE AS amount")
    shop.split()
    assert not shop.failed()
    shop.load("SELECT * REPLACE (abs(amount) AS amount) FROM @orders_valid", "@orders_valid")
    assert shop.failed() == {"split_is_exact"}


def test_an_empty_table_with_no_rule_splits_and_verifies(shop):
    shop.configure()
    shop.load("SELECT 1 AS amount LIMIT 0")
    assert shop.split()["rows"] == 0
    assert (shop.failed(), shop.gate()) == (set(), {"not_validated"})  # The source needs a suite of its own.
