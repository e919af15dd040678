import pytest

from karhutla_dq.errors import ConfigError, Refused, SuiteError
from karhutla_dq.formats.gx.suite import load_suite
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq_tests.projects import rule, suite, write_files

POSITIVE = rule("column_values_to_be_between", {"name": "positive"}, column="amount", min_value=0)


def customer_key(**more):
    return {"unknown_customer": {"columns": ["customer"], "table": "@customers", "to": ["id"]} | more}


def orphans(shop):
    return shop.validate("@orders")["unknown_customer"]["result"]["unexpected_count"]


def test_a_foreign_key_gates_its_table_and_follows_the_parent(shop):
    shop.configure(quarantine=False, references=customer_key())
    shop.load("FROM (VALUES (1), (NULL)) t(id)", "@customers")
    shop.load("FROM (VALUES (1), (2), (2), (NULL), ('NaN'::DOUBLE)) t(customer)")
    shop.vouch_for("@customers")
    assert (orphans(shop), shop.gate("@orders")) == (2, {"failed_critical"})
    shop.write("INSERT INTO @customers VALUES (2)")
    shop.vouch_for("@customers")
    assert (orphans(shop), shop.gate("@orders")) == (0, set())
    shop.write("DELETE FROM @customers WHERE id = 1")
    assert shop.gate("@orders") == {"data_changed"}
    assert orphans(shop) == 1


def test_a_composite_key_must_match_in_one_parent_row_and_a_null_in_it_is_no_orphan(shop):
    shop.configure(references=customer_key(columns=["a", "b"], to=["x", "y"]))
    shop.load("FROM (VALUES (1, 'p'), (2, 'q'), (3, NULL), (NULL, 'z')) t(x, y)", "@customers")
    shop.load("FROM (VALUES (1, 'p'), (1, 'q'), (3, 'r'), (9, NULL), (NULL, NULL)) t(a, b)")
    shop.split()
    assert shop.rows("SELECT a, b FROM @orders_quarantine") == [(1, "q"), (3, "r")]
    assert orphans(shop) == 2


def test_an_appended_row_can_be_an_earlier_rows_parent(shop):
    shop.configure(quarantine=False, references=customer_key(table="@orders"))
    shop.load("SELECT range AS id, range + 1 AS customer FROM range(30)")
    assert orphans(shop) == 1
    shop.write("INSERT INTO @orders VALUES (30, NULL)")
    assert orphans(shop) == 0


@pytest.mark.parametrize("parent", ["SELECT 1 AS other", "SELECT 'x' AS customer", None])
def test_a_key_that_cannot_be_looked_up_fails(shop, parent):
    shop.configure(references=customer_key(to=["customer"]))
    shop.load("SELECT 1 AS customer")
    if parent:
        shop.load(parent, "@customers")
    assert shop.validate("@orders")["unknown_customer"]["error"] == "query_failed"
    with pytest.raises(Refused, match="critical rule unknown_customer"):
        shop.split()


def test_the_valid_table_is_held_to_its_sources_suites_which_do_not_see_the_added_columns(shop):
    columns = rule("table_columns_to_match_ordered_list", {"name": "columns"}, column_list=["customer", "amount"])
    enough = rule("table_row_count_to_be_between", {"name": "enough"}, min_value=99)
    shop.configure(POSITIVE, columns, enough, references=customer_key())
    shop.load("SELECT 1 AS id", "@customers")
    shop.load("SELECT 1 AS customer, range - 1 AS amount FROM range(100)")
    shop.split()
    assert shop.gate() == {"not_validated"}
    shop.vouch_for("@customers", "@orders")
    results = shop.validate()
    assert set(results) == {"positive", "columns", "enough", "unknown_customer", "split_is_exact", "quarantine_rate"}
    assert (results["quarantine_rate"]["result"]["observed_value"], shop.gate()) == (0.01, set())

    shop.write("UPDATE @orders SET amount = -1 WHERE amount = 7")
    shop.vouch_for("@orders")
    assert (shop.gate(), shop.failed()) == ({"stale", "data_changed"}, {"split_is_exact"})
    shop.split()
    assert shop.failed() == {"enough"}


@pytest.mark.parametrize(
    "edit",
    [
        "DELETE FROM @orders_quarantine",
        "DELETE FROM @orders_valid WHERE rowid = 0",
        "INSERT INTO @orders_quarantine FROM @orders_valid LIMIT 1",
        "UPDATE @orders_valid SET amount = NULL WHERE isnan(amount)",
        "UPDATE @orders_valid SET cents = -0.01 WHERE rowid = 0",
        "UPDATE @orders_valid SET list = NULL WHERE rowid = 0",
        "UPDATE @orders_valid SET code = 'A' WHERE rowid = 0",
        "UPDATE @orders_valid SET span = '30 days', list = [] WHERE rowid = 0",
        "ALTER TABLE @orders_valid ALTER cents TYPE DOUBLE",
        "ALTER TABLE @orders_valid ADD COLUMN extra INT",
    ],
)
def test_any_difference_from_the_source_closes_the_gate(shop, edit):
    shop.configure(POSITIVE, quarantine={"max_rate": 1})
    shop.write("""
        CREATE TABLE @orders (amount DOUBLE, cents DECIMAL(38,2), list INT[], code TEXT COLLATE nocase, span INTERVAL);
        INSERT INTO @orders SELECT unnest([1, 1, 'NaN'::DOUBLE, NULL, -1]), 0, [], 'a', INTERVAL 1 MONTH""")
    shop.split()
    shop.vouch_for("@orders")
    assert (shop.failed(), shop.gate()) == (set(), set())
    shop.write(edit)
    assert "data_changed" in shop.gate() and shop.failed() == {"split_is_exact"} and "failed_critical" in shop.gate()


@pytest.mark.parametrize(
    ("bad", "passes"),
    [
        ("n % 20 = 0", True),
        ("n < 51", False),
        ("n >= 994", False),
        ("n BETWEEN 800 AND 849", True),
        ("stamp IS NULL", True),
        ("stamp IS NULL OR n >= 994", False),
    ],
)
def test_the_rate_must_hold_overall_and_on_the_newest_day(shop, bad, passes):
    shop.configure(POSITIVE, partition={"column": "stamp", "start": "2024-01-01"})
    shop.load(f"""
        SELECT if(n = 1, NULL, DATE '2024-01-01' + (n // 100)::INT) AS stamp, if({bad}, -1, 1) AS amount
        FROM range(1000) t(n)""")
    shop.split()
    assert shop.failed() == (set() if passes else {"quarantine_rate"})


def test_a_changed_or_broken_config_closes_the_gate(shop):
    shop.configure(POSITIVE)
    shop.load("SELECT 1 AS amount")
    shop.split()
    assert (shop.failed(), shop.failed("@orders"), shop.gate(), shop.gate("@orders")) == (set(),) * 4
    shop.configure(POSITIVE, quarantine={"max_rate": 0.01})
    assert shop.gate() == {"suite_changed"}
    shop.configure(POSITIVE, refrences={})
    assert shop.gate() == shop.gate("@orders") == {"suite_changed"}
    shop.configure(POSITIVE, quarantine=False)
    assert shop.gate() == {"stale", "not_validated"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.b.t: {quarantine: {max_rate: 5}}", "0.05 for 5%"),
        ("a.b.t: {quarantine: {max_rate: 5%}}", "0.05 for 5%"),
        ("a.b.t: {quarantine: {maxrate: 0.1}}", "Did you mean 'max_rate'"),
        ("a.b.t: {quarantine: }, a.b.T_valid: {sql: SELECT 1}", "made by the quarantine of a.b.t"),
        ("a.b.t: {references: {k: {columns: [x, y], table: a.b.p, to: z}}}", "in pairs"),
        ("a.b.t: {references: {k: {columns: [], table: a.b.p}}}", "references > k > columns"),
        ("a.b.t: {references: {k: {columns: x, table: p}}}", "not a full table name"),
        ("a.b.t: {quarantine: true, references: {k: {columns: x, table: a.b.t_valid}}}", "made from this table"),
    ],
)
def test_a_mistake_in_the_config_is_named(tmp_path, text, cause):
    with pytest.raises(ConfigError, match=cause):
        _ = Project(write_files(tmp_path, {"config/tables.yaml": f"tables: {{{text}}}"})).tables


def test_a_foreign_key_cannot_share_a_rules_name_nor_be_written_in_a_suite(tmp_path):
    config = "tables: {a.b.t: {references: {positive: {columns: x, table: a.b.p}}}}"
    project = Project(write_files(tmp_path, {"config/tables.yaml": config, "suites/a.b.t.json": suite(POSITIVE)}))
    assert "also has a rule named 'positive'" in project.suites.of(TableName.parse("a.b.t"))[1].problem
    with pytest.raises(SuiteError, match="unknown type"):
        load_suite(suite({"type": "foreign_key", "kwargs": {"column_list": ["x"], "table": "a.b.p", "to": ["x"]}}))


def test_a_row_dated_in_the_future_does_not_hide_a_bad_newest_day(shop):
    shop.configure(
        rule("column_values_to_be_between", column="amount", min_value=0),
        partition={"column": "sold", "start": "2024-03-01"},
    )
    shop.load("SELECT 1 AS amount, DATE '2024-03-01' AS sold FROM range(100)")
    shop.write("INSERT INTO @orders VALUES (-1, '2024-03-02'), (1, '2024-03-02'), (1, '2204-03-02')")
    shop.split()
    assert shop.failed() == {"quarantine_rate"}
