"""A report is signed only if everything behind it is proved, back to the files."""

import hashlib
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from karhutla_dq.protocol.origins import BeginLoad, LoadClaim
from karhutla_dq_tests.projects import rule, suite
from karhutla_dq_tests.warehouse.bank import every_byte
from karhutla_dq_tests.warehouse.gate.books import ANY_ROWS, DUPLICATED, GOOD, UNIQUE, Books, named

LOANS, MART = {"file": "drop/loans.csv"}, {"sql": "SELECT sum(amt)::BIGINT AS total FROM loans"}
TOTAL = "SELECT total FROM mart"
DAYS = ["2024-01-30", "2024-01-31", "2024-02-01"]
DAILY = {"file": "drop/{date}.csv", "partition": {"column": "day", "start": DAYS[0], "end": DAYS[-1]}}


@pytest.fixture(scope="module")
def books(module_warehouse):
    books = Books(module_warehouse())
    yield books
    books.client.close()


def with_mart(books, loans=GOOD, mart=MART, **more):
    tables = {"loans": LOANS, "mart": mart} | more
    books.start_over(tables, {"loans": UNIQUE, "mart": ANY_ROWS}, TOTAL, {"drop/loans.csv": loans})
    books.load("loans")
    books.validate("loans")
    return books


def built(books, *tables):
    books.load(*tables)
    books.validate(tables[-1])
    return books.outcome()


def reload(books, loans):
    books.edit({"drop/loans.csv": loans})
    books.load("loans")
    books.validate("loans")


def day_file(day, amount=100):
    return {f"drop/{day}.csv": f"id,day,amt\n{day.replace('-', '')},{day},{amount}\n"}


def with_days(books, loaded, config=DAILY, **report):
    files = {name: text for day in loaded for name, text in day_file(day).items()}
    books.start_over({"loans": config}, {"loans": UNIQUE}, "SELECT sum(amt)::BIGINT FROM loans", files, **report)
    books.load_days("loans", *loaded)
    books.validate("loans")
    return books


def test_a_mart_of_a_failed_table_is_refused_then_stale_then_signed(books):
    assert built(with_mart(books, DUPLICATED), "mart") == {("loans", "failed_critical")}
    reload(books, GOOD)
    assert books.outcome() == {("mart", "stale")}
    assert "`karhutla-dq run warehouse.main.mart`" in books.problems()[0].next_step
    assert built(books, "mart") == 300


def test_the_manifest_leads_from_the_figure_to_the_files_bytes(books):
    built(with_mart(books), "mart")
    mart, loans = books.chain()["mart"], books.chain()["loans"]
    assert (mart["load"]["sql"], mart["load"]["by"]) == (MART["sql"], "local:loader")
    assert mart["links"] == [
        {"table": loans["table"], "snapshot_id": loans["snapshot_id"], "kind": "built", "proved": True}
    ]
    (file,) = loans["load"]["files"]
    assert (file["size"], file["sha256"]) == (len(GOOD), hashlib.sha256(GOOD.encode()).hexdigest())
    assert loans["validations"][0]["run_by"] == "local:verifier"


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE mart SET total = 1",
        "DELETE FROM mart",
        "INSERT INTO mart VALUES (1)",
        "CREATE OR REPLACE TABLE mart AS SELECT 1 AS total",
        f"CREATE OR REPLACE TABLE mart AS {MART['sql']} WHERE id = 1",
        "CREATE OR REPLACE TABLE mart AS SELECT total + 1 AS total FROM mart",
        "CREATE TABLE other AS SELECT 1 AS total; DROP TABLE mart; ALTER TABLE other RENAME TO mart",
        "ALTER TABLE mart ALTER total TYPE BIGINT USING 1",
        "ALTER TABLE mart ADD COLUMN more INTEGER DEFAULT 7",
        "MERGE INTO mart USING (SELECT 1 AS one) ON true WHEN MATCHED THEN UPDATE SET total = one",
    ],
)
def test_an_edit_is_refused_though_it_passes_its_suite_until_the_table_is_built_again(books, edit):
    assert built(with_mart(books), "mart") == 300
    books.write(edit)
    books.validate("mart")
    assert books.outcome() == {("mart", "edited")}
    assert built(books, "mart") == 300


@pytest.mark.parametrize(
    "write",
    [
        "ALTER TABLE mart ADD COLUMN note TEXT",
        "ALTER TABLE mart ALTER total TYPE DECIMAL(30,2)",
        "UPDATE mart SET total = 1 WHERE false",
    ],
)
def test_a_write_that_changes_no_value_is_no_edit(books, write):
    built(with_mart(books), "mart")
    books.write(write)
    books.validate("mart")
    assert books.outcome() == 300


def test_narrowing_a_column_is_an_edit(books):
    built(with_mart(books, mart={"sql": "SELECT sum(amt) + 0.55 AS total FROM loans"}), "mart")
    books.write("ALTER TABLE mart ALTER total TYPE DECIMAL(30,0)")
    books.validate("mart")
    assert books.outcome() == {("mart", "edited")}


def test_an_ingest_is_no_load_of_a_table_that_has_sql_whatever_it_claims(books):
    built(with_mart(books), "mart")
    claim = LoadClaim(files=[{"name": "a.csv", "size": 1}])
    books.client.connection("loader").ingest(named("mart"), pa.table({"total": [1]}), "replace", claim=claim)
    books.validate("mart")
    assert books.outcome() == {("mart", "edited")}


def test_edited_sql_or_read_options_make_a_table_stale(books):
    built(with_mart(books), "mart")
    books.declare({"loans": LOANS, "mart": {"sql": MART["sql"] + " WHERE id = 1"}})
    assert books.outcome() == {("mart", "stale")}
    books.declare({"loans": LOANS | {"read": {"decimal": ","}}, "mart": MART})
    assert books.outcome() == {("loans", "stale")}


def test_a_mart_of_a_table_that_is_no_longer_loaded_is_refused(books):
    built(with_mart(books), "mart")
    books.declare({"credits": LOANS, "mart": MART})
    assert built(books, "mart") == {("loans", "stale")}


def test_only_the_first_broken_link_of_a_deep_chain_is_named_and_its_middle_needs_no_suite(books):
    steps = {"a": {"sql": "FROM loans"}, "b": {"sql": "FROM seen"}}
    with_mart(books, mart={"sql": "SELECT sum(amt)::BIGINT AS total FROM b"}, **steps).load("a")
    books.write("CREATE VIEW seen AS FROM a")
    assert built(books, "b", "mart") == 300
    reload(books, DUPLICATED)
    assert books.outcome() == {("loans", "failed_critical")}
    reload(books, GOOD)
    assert books.outcome() == {("a", "stale")}
    assert built(books, "a", "b", "mart") == 300
    books.write("UPDATE a SET amt = 0")
    assert built(books, "b", "mart") == {("a", "edited")}


def test_redefining_a_view_behind_a_mart_needs_a_new_build_and_a_new_validation(books):
    with_mart(books, mart={"sql": "SELECT sum(amt)::BIGINT AS total FROM seen"}).write("CREATE VIEW seen AS FROM loans")
    books.validate("loans")
    assert built(books, "mart") == 300
    books.write("CREATE OR REPLACE VIEW seen AS FROM loans WHERE id = 1")
    assert built(books, "mart") == {("loans", "data_changed")}
    books.write("CREATE OR REPLACE VIEW seen AS FROM loans")
    assert books.outcome() == {("mart", "stale")}


def test_a_failed_load_or_build_closes_the_gate_until_one_succeeds(books):
    built(with_mart(books), "mart")
    books.edit({"drop/loans.csv": "id,amt\n1,100\n2,200,300\n3,1\n"})
    assert books.fails(books.load, "loans")
    assert books.outcome() == {("loans", "incomplete")}
    reload(books, GOOD)
    assert built(books, "mart") == 300
    books.declare({"loans": LOANS, "mart": {"sql": "SELECT nothing FROM loans"}})
    assert books.fails(books.load, "mart")
    books.declare({"loans": LOANS, "mart": MART})
    assert books.outcome() == {("mart", "incomplete")}


def test_a_load_that_was_begun_and_cut_off_outlasts_a_kill(books):
    built(with_mart(books), "mart")
    books.client.connection("loader").call(BeginLoad(table=named("loans")))
    books.warehouse.kill()
    books.warehouse.restart()
    assert books.outcome() == {("loans", "incomplete")}


def test_a_table_that_a_critical_rule_reads_must_pass_too_and_a_cycle_is_fine(books):
    def reads(other):
        return rule("unexpected_rows_expectation", unexpected_rows_query=f"FROM {{batch}} ANTI JOIN {other} USING (id)")

    suites = {"loans": suite(reads("gl")), "gl": suite(*UNIQUE["expectations"], reads("loans"))}
    files = {"drop/loans.csv": GOOD, "drop/gl.csv": DUPLICATED}
    books.start_over({"loans": LOANS, "gl": {"file": "drop/gl.csv"}}, suites, "SELECT count(*) FROM loans", files)
    books.load("loans", "gl")
    books.validate("loans", "gl")
    assert books.outcome() == {("gl", "failed_critical")}
    books.edit({"drop/gl.csv": GOOD})
    books.load("gl")
    books.validate("loans", "gl")
    assert books.outcome() == 2


def test_a_copy_as_built_stands_on_the_snapshot_that_it_read(books):
    assert built(with_mart(books, mart=MART | {"as_built": True}), "mart") == 300
    reload(books, DUPLICATED)
    books.edit({"suites/warehouse.main.loans/later.json": ANY_ROWS | {"name": "later"}})
    assert books.outcome() == 300
    assert not books.chain()["loans"]["current"]
    assert built(books, "mart") >= {("loans", "failed_critical")}
    reload(books, GOOD)
    assert books.outcome() >= {("loans", "failed_critical")}
    assert "--force --only warehouse.main.mart`" in books.problems()[0].next_step


def test_a_copy_of_a_table_that_was_stale_or_never_validated_stays_refused(books):
    copy = {"sql": "SELECT sum(amt)::BIGINT AS total FROM a", "as_built": True}
    with_mart(books, mart=copy, a={"sql": "FROM loans"}).load("a")
    reload(books, "id,amt\n1,7\n")
    assert built(books, "mart") == {("a", "stale")}
    books.load("a")
    assert books.outcome() == {("a", "stale")}
    assert built(books, "loans", "a", "mart") == {("loans", "data_changed")}
    reload(books, GOOD)
    assert books.outcome() == {("loans", "not_validated")}


def test_a_month_end_copy_stands_while_the_tables_behind_it_move_on(books):
    copy = {"sql": "SELECT sum(amt)::BIGINT AS total FROM a", "as_built": True}
    assert built(with_mart(books, mart=copy, a={"sql": "FROM loans"}), "a", "mart") == 300
    books.client.connection("loader").call(BeginLoad(table=named("loans")))
    assert books.outcome() == 300
    reload(books, DUPLICATED)
    assert books.outcome() == 300
    books.load("a")
    assert books.outcome() == 300


def test_an_external_table_answers_for_what_was_copied_into_it_by_any_way(books):
    with_mart(books, DUPLICATED, mart={})
    books.write("CREATE TABLE scratch (amt BIGINT); INSERT INTO scratch SELECT amt FROM loans")
    books.write("CREATE TABLE mart (total BIGINT); INSERT INTO mart SELECT sum(amt) FROM scratch; DROP TABLE scratch")
    books.validate("mart")
    assert books.outcome() == {("loans", "failed_critical")}
    reload(books, GOOD)
    books.write("INSERT INTO mart SELECT sum(amt) FROM loans")
    books.validate("mart")
    assert books.outcome() == {("loans", "failed_critical")}
    books.write("DELETE FROM mart; INSERT INTO mart SELECT sum(amt) FROM loans")
    reload(books, DUPLICATED)
    books.validate("mart")
    assert books.outcome() == 300


def test_a_table_that_a_program_builds_follows_its_declared_inputs(books):
    def compute(total):
        books.client.connection("loader").ingest(named("mart"), pa.table({"total": [total]}), "replace")
        books.validate("mart")
        return books.outcome()

    with_mart(books, DUPLICATED, mart={"built_from": ["warehouse.main.loans"]})
    assert compute(500) == {("loans", "failed_critical")}
    reload(books, GOOD)
    books.write("UPDATE mart SET total = total")
    books.validate("mart")
    assert books.outcome() == {("mart", "stale")}
    assert compute(300) == 300
    assert [link["proved"] for link in books.chain()["mart"]["links"]] == [False]


def test_a_missing_day_or_a_rejected_correction_is_incomplete(books):
    assert with_days(books, DAYS[::2]).outcome() == {("loans", "incomplete")}
    assert DAYS[1] in books.problems()[0].message
    books.declare({"loans": DAILY | {"no_file_on": [DAYS[1]]}})
    assert books.outcome() == 200
    books.edit({f"drop/{DAYS[0]}.csv": f"id,day,amt\n1,{DAYS[2]},5\n"})
    assert books.fails(books.load_days, "loans", DAYS[0])
    assert books.outcome() == {("loans", "incomplete")}
    books.edit(day_file(DAYS[0], 5))
    books.load_days("loans", DAYS[0])
    books.validate("loans")
    assert books.outcome() == 105
    assert [day["day"] for day in books.chain()["loans"]["days"]] == DAYS[::2]


def test_days_after_a_reports_period_do_not_count(books):
    with_days(books, DAYS[:2])
    books.report("SELECT sum(amt)::BIGINT FROM loans WHERE day <= $p.last_day", parameters={"p": {"type": "period"}})
    assert books.outcome(p="2024-01") == 200
    assert books.outcome(p="2024-02") == {("loans", "incomplete")}


def test_a_day_is_needed_once_its_tick_has_passed_or_once_a_report_is_about_it(books):
    now = datetime.now(UTC)
    if now.hour == 23 and now.minute >= 55:
        pytest.skip("the day's last tick is about to pass")
    first, yesterday = (str(now.date() - timedelta(days)) for days in (2, 1))
    daily = DAILY | {"partition": {"column": "day", "start": first}}
    assert with_days(books, [first], daily | {"schedule": {"cron": "59 23 * * *"}}).outcome() == 100
    books.report("SELECT count(*) FROM loans WHERE day <= $p.last_day", parameters={"p": {"type": "period"}})
    assert books.outcome(p=first) == 1
    assert books.outcome(p=yesterday) == {("loans", "incomplete")}


@pytest.mark.parametrize("stray", [False, True])
def test_an_edit_of_daily_rows_goes_once_every_day_is_reloaded_and_no_other_row_is_left(books, stray):
    with_days(books, DAYS).write("INSERT INTO loans VALUES (1, NULL, 9)" if stray else "UPDATE loans SET amt = 1")
    for days in (DAYS[:2], DAYS[2:]):
        books.validate("loans")
        assert books.outcome() == {("loans", "edited")}
        books.load_days("loans", *days)
    books.validate("loans")
    assert books.outcome() == ({("loans", "edited")} if stray else 300)


def test_a_split_is_stale_once_an_orphans_parent_arrives(books):
    key = {"known": {"columns": "id", "table": "warehouse.main.debtors"}}
    tables = {"loans": LOANS | {"references": key, "quarantine": {"max_rate": 1}}, "debtors": {"file": "drop/d.csv"}}
    files = {"drop/loans.csv": GOOD, "drop/d.csv": "id\n1\n"}
    books.start_over(tables, {"loans": UNIQUE, "debtors": UNIQUE}, "SELECT sum(amt)::BIGINT FROM loans_valid", files)
    books.load("debtors", "loans")
    books.split("loans")
    books.validate("debtors", "loans", "loans_valid")
    assert books.outcome() == 100
    assert books.chain()["loans_valid"]["load"]["set_aside"] == 1
    books.edit({"drop/d.csv": "id\n1\n2\n"})
    books.load("debtors")
    books.validate("debtors", "loans", "loans_valid")
    assert books.outcome() == {("loans_valid", "stale")}
    books.split("loans")
    books.validate("loans_valid")
    assert books.outcome() == 300


@pytest.mark.parametrize("part", ["loans", "loans_tagged"])
def test_a_mart_cannot_reach_rows_that_were_set_aside(books, part):
    mart = {"sql": f"SELECT sum(amt)::BIGINT AS total FROM {part} WHERE EXISTS (FROM loans_valid)"}
    with_mart(books, DUPLICATED, mart).declare({"loans": LOANS | {"quarantine": {"max_rate": 1}}, "mart": mart})
    books.split("loans")
    books.validate("loans_valid")
    assert built(books, "mart") == {(part, "failed_critical" if part == "loans" else "not_validated")}


def test_whoever_wrote_a_table_cannot_vouch_for_it(books):
    everything = {"catalogs": {"warehouse": ["read", "write"]}}
    users = {"loader": ["loader", "dq_runner"], "verifier": ["dq_runner"], "reporter": ["reporter"]}
    policy = {
        "roles": dict.fromkeys(("loader", "dq_runner", "reporter"), everything),
        "subjects": [{"match": {"user": user}, "roles": roles} for user, roles in users.items()],
    }
    with_mart(books).edit({"config/policy.yaml": policy})
    books.client.validate("loans", connection=books.client.connection("loader"))
    assert built(books, "mart") == {("loans", "same_identity")}
    books.validate("loans")
    assert books.outcome() == 300


def test_the_issuer_needs_no_grant_upstream_and_the_evidence_holds_no_row_of_it(books):
    with_mart(books, "id,amt,name\n1,100,Wibisana\n2,200,Kartawijaya\n")
    books.edit({"suites/warehouse.main.loans.json": suite(rule("column_max_to_be_between", column="amt", min_value=0))})
    books.validate("loans")
    books.write("CREATE TABLE typed AS SELECT 'Wibisana' AS name")
    everything = {"catalogs": {"warehouse": ["read", "write"]}}
    roles = {"loader": everything, "dq_runner": everything, "reporter": {"catalogs": {"warehouse.main.mart": ["read"]}}}
    users = {"loader": "loader", "verifier": "dq_runner", "reporter": "reporter"}
    subjects = [{"match": {"user": user}, "roles": [role]} for user, role in users.items()]
    books.edit({"config/policy.yaml": {"roles": roles, "subjects": subjects}})
    assert built(books, "mart") == 300
    assert b"Wibisana" not in every_byte(books.folder) and b'"observed_value": 200' not in every_byte(books.folder)


@pytest.mark.parametrize(
    ("weaker", "since"),
    [
        (ANY_ROWS, "removed"),
        (suite(rule("column_values_to_be_unique", {"name": "id_unique"}, column="id", mostly=0.1)), "changed"),
        (suite(UNIQUE["expectations"][0] | {"severity": "warning"}, *ANY_ROWS["expectations"]), "made a warning"),
    ],
)
def test_the_evidence_tells_of_a_rule_that_failed_on_the_same_rows_and_was_then_weakened(books, weaker, since):
    with_mart(books, DUPLICATED).edit({"suites/warehouse.main.loans.json": weaker})
    reload(books, DUPLICATED)
    assert built(books, "mart") == 500
    assert [(each["rule"], each["since"]) for each in books.chain()["loans"]["lifted_failures"]] == [
        ("id_unique", since)
    ]
