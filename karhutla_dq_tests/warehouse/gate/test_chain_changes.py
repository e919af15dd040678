"""The chain holds when the project's files, or the kind of a table, change between one step and the next."""

import pytest

from karhutla_dq.protocol.origins import BeginLoad
from karhutla_dq_tests.warehouse.bank import refusal
from karhutla_dq_tests.warehouse.gate.books import ANY_ROWS, DUPLICATED, GOOD, UNIQUE, Books, named
from karhutla_dq_tests.warehouse.gate.test_chain import (
    DAILY,
    DAYS,
    LOANS,
    MART,
    built,
    day_file,
    reload,
    with_days,
    with_mart,
)

SUITE = "suites/warehouse.main.loans.json"
OF_A = {"sql": "SELECT sum(amt)::BIGINT AS total FROM a"}
COPY = MART | {"as_built": True}
CHANGED_SUITES = {"renamed": UNIQUE | {"name": "other"}, "broken": "{", "deleted": None}


@pytest.fixture(scope="module")
def books(module_warehouse):
    books = Books(module_warehouse())
    yield books
    books.client.close()


def change_suite(books, how):
    (books.root / SUITE).unlink()
    books.edit({SUITE: CHANGED_SUITES[how]} if CHANGED_SUITES[how] else {})


def test_a_table_that_lost_its_sql_needs_a_suite(books):
    with_mart(books, mart=OF_A, a={"sql": "FROM loans"}).load("a")
    books.declare({"loans": LOANS, "mart": OF_A, "a": {}})
    books.write("UPDATE a SET amt = 1")
    assert built(books, "mart") == {("a", "not_validated")}


def test_a_view_cannot_stand_in_for_a_declared_table(books):
    with_mart(books, mart=OF_A, a={"sql": "FROM loans"})
    books.write("CREATE VIEW a AS SELECT 1 AS amt FROM loans")
    assert built(books, "mart") == {("a", "edited")}
    books.write("DROP VIEW a")
    assert built(books, "a", "mart") == 300


@pytest.mark.parametrize("how", CHANGED_SUITES)
@pytest.mark.parametrize(("validated", "reason"), [(True, "failed_critical"), (False, "not_validated")])
def test_changing_a_suite_does_not_clear_a_copy_of_rows_that_never_passed(books, how, validated, reason):
    with_mart(books, DUPLICATED, mart={}).load(*[] if validated else ["loans"])
    books.write(f"CREATE TABLE mart AS {MART['sql']}")
    books.validate("mart")
    reload(books, GOOD)
    change_suite(books, how)
    assert books.outcome() == {("loans", reason)}


@pytest.mark.parametrize("how", CHANGED_SUITES)
def test_a_month_end_copy_outlasts_the_suite_that_its_input_passed(books, how):
    assert built(with_mart(books, mart=COPY), "mart") == 300
    reload(books, "id,amt\n1,7\n")
    change_suite(books, how)
    assert books.outcome() == 300
    assert [each["suite"] for each in books.chain()["loans"]["validations"]] == ["checks"]


def test_a_mart_of_a_month_end_copy_does_not_answer_for_later_loads(books):
    with_mart(books, mart=OF_A, a={"sql": "FROM loans", "as_built": True}).load("a")
    books.client.connection("loader").call(BeginLoad(table=named("loans")))
    assert built(books, "mart") == 300


def test_the_advice_for_an_edited_month_end_copy_is_the_command_that_builds_it(books):
    built(with_mart(books, mart=COPY), "mart")
    books.write("UPDATE mart SET total = 1")
    assert "`karhutla-dq run --force --only warehouse.main.mart`" in books.problems()[0].next_step


@pytest.mark.parametrize("kind", ["FLOAT", "DOUBLE"])
def test_turning_money_into_floats_is_an_edit(books, kind):
    books.start_over({"loans": LOANS}, {"loans": UNIQUE}, "SELECT sum(amt) FROM loans")
    reload(books, "id,amt\n1,70000.10\n2,0.20\n")
    books.write(f"ALTER TABLE loans ALTER amt TYPE {kind}")
    books.validate("loans")
    assert books.outcome() == {("loans", "edited")}


def test_days_that_a_whole_load_did_not_bring_are_due_once_the_table_has_daily_files(books):
    books.start_over({"loans": LOANS}, {"loans": UNIQUE}, "SELECT sum(amt)::BIGINT FROM loans")
    reload(books, f"id,day,amt\n1,{DAYS[0]},100\n")
    books.declare({"loans": DAILY})
    assert books.outcome() == {("loans", "incomplete")}
    for day, outcome in ((DAYS[2], {("loans", "incomplete")}), (DAYS[1], 300)):
        books.edit(day_file(day))
        books.load_days("loans", day)
        books.validate("loans")
        assert books.outcome() == outcome


def test_a_middle_day_that_a_whole_load_lacks_is_still_missing_after_the_first_daily_load(books):
    books.start_over({"loans": LOANS}, {"loans": UNIQUE}, "SELECT sum(amt)::BIGINT FROM loans", day_file(DAYS[2]))
    reload(books, f"id,day,amt\n1,{DAYS[0]},100\n3,{DAYS[2]},100\n")
    books.declare({"loans": DAILY})
    books.load_days("loans", DAYS[2])
    books.validate("loans")
    assert books.outcome() == {("loans", "incomplete")}
    books.declare({"loans": DAILY | {"no_file_on": [DAYS[1]]}})
    assert books.outcome() == 200


def test_a_month_end_copy_that_was_made_before_the_months_last_file_is_refused(books):
    def until(day):  # In place of waiting for the day to end.
        return {"loans": DAILY | {"partition": DAILY["partition"] | {"end": day}}, "mart": COPY}

    with_days(books, DAYS[:1]).declare(until(DAYS[0]))
    books.edit({"suites/warehouse.main.mart.json": ANY_ROWS} | day_file(DAYS[1]))
    books.report("SELECT total FROM mart WHERE $p.last_day IS NOT NULL", parameters={"p": {"type": "period"}})
    books.load("mart")
    books.validate("mart")
    books.declare(until(DAYS[1]))
    assert books.outcome(p="2024-01") == {("loans", "incomplete")}
    books.load_days("loans", DAYS[1])
    books.validate("loans")
    assert books.outcome(p="2024-01") == {("loans", "incomplete")}
    assert books.outcome(p=DAYS[0]) == 100
    assert "--force --only warehouse.main.mart`" in books.problems(p="2024-01")[0].next_step
    books.load("mart")
    books.validate("mart")
    assert books.outcome(p="2024-01") == 200


def test_a_table_that_a_program_built_through_a_view_is_stale_once_that_is_redefined(books):
    def compute(total):
        books.write(f"CREATE OR REPLACE TABLE mart AS SELECT {total} AS total")
        books.validate("mart")
        return books.outcome()

    with_mart(books, mart={"built_from": ["warehouse.main.seen"]}).write("CREATE VIEW seen AS FROM loans WHERE id = 1")
    assert compute(100) == 100
    books.write("CREATE OR REPLACE VIEW seen AS FROM loans; UPDATE mart SET total = total")
    books.validate("loans", "mart")
    assert books.outcome() == {("mart", "stale")}
    assert compute(300) == 300


def test_a_month_end_copy_of_valid_rows_outlasts_the_rule_that_set_the_others_aside(books):
    copy = {"sql": "SELECT sum(amt)::BIGINT AS total FROM loans_valid", "as_built": True}
    with_mart(books, DUPLICATED, copy).declare({"loans": LOANS | {"quarantine": {"max_rate": 1}}, "mart": copy})
    books.split("loans")
    books.validate("loans_valid")
    assert built(books, "mart") == 100
    books.edit({SUITE: ANY_ROWS})
    reload(books, GOOD)
    books.split("loans")
    assert books.outcome() == 100


def test_a_program_whose_writer_sees_only_some_rows_of_an_input_cannot_build_a_table(books):
    everything = {"catalogs": {"warehouse": ["read", "write"]}}
    roles = dict.fromkeys(("loader", "dq_runner", "reporter"), everything)
    users = {"loader": "loader", "verifier": "dq_runner", "reporter": "reporter"}
    subjects = [{"match": {"user": user}, "roles": [role]} for user, role in users.items()]
    filtered = {"loader": everything | {"row_filters": {"warehouse.main.loans": "id = 1"}}}
    with_mart(books, mart={"built_from": ["warehouse.main.loans"]})
    books.edit({"config/policy.yaml": {"roles": roles | filtered, "subjects": subjects}})
    build = f"CREATE TABLE mart AS {MART['sql']}"
    assert "has a row filter" in refusal(books.write, build).reason
    books.edit({"config/policy.yaml": {"roles": roles, "subjects": subjects}})
    books.write(build)
    books.validate("mart")
    assert books.outcome() == 300
