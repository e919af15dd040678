"""A waiver lets one known fault pass the gate: what its approver saw, and nothing worse."""

import shutil
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from karhutla_dq.client.reports import approve_report, gate, run_report
from karhutla_dq.client.waivers import list_waivers, preview_waiver, revoke_waiver, waive
from karhutla_dq.protocol.release import RejectReport
from karhutla_dq.protocol.status import GetOverview
from karhutla_dq.protocol.waivers import ListWaivers
from karhutla_dq.warehouse.core.archive.inspection import inspect_archive
from karhutla_dq_tests.projects import rule, suite
from karhutla_dq_tests.warehouse.bank import refusal
from karhutla_dq_tests.warehouse.gate.books import ANY_ROWS, DUPLICATED, GOOD, UNIQUE, Books, in_days

LOANS, TOTAL = {"file": "drop/loans.csv"}, "SELECT sum(amt)::BIGINT FROM loans"
DAYS = ["2024-01-30", "2024-01-31", "2024-02-01"]
DAILY = {"file": "drop/{date}.csv", "partition": {"column": "day", "start": DAYS[0], "end": DAYS[-1]}}
FAILED, EDITED, INCOMPLETE = ({("loans", reason)} for reason in ("failed_critical", "edited", "incomplete"))


@pytest.fixture(scope="module")
def shared(module_warehouse):
    books = Books(module_warehouse())
    yield books
    books.client.close()


@pytest.fixture
def books(shared):
    yield shared
    (shared.root / "config/policy.yaml").unlink(missing_ok=True)
    for each in list_waivers(shared.approver):
        if each.state != "revoked":
            revoke_waiver(shared.approver, each.waiver_id)


def policy(**more):
    """The default users, some with more roles."""
    reads = {"catalogs": {"warehouse": ["read"]}}
    roles = dict.fromkeys(("dq_runner", "reporter", "approver", "auditor"), reads)
    roles |= {"loader": {"catalogs": {"warehouse": ["read", "write"]}}}
    roles |= {"one_loan": reads | {"row_filters": {"warehouse.main.loans": "id = 1"}}, "approver": {}, "reads": reads}
    users = {
        "loader": ["loader"],
        "verifier": ["dq_runner"],
        "reporter": ["reporter"],
        "approver": ["approver", "reads"],
    }
    subjects = [{"match": {"user": user}, "roles": held} for user, held in (users | more).items()]
    return {"roles": roles, "subjects": subjects}


def loaded(books, text=DUPLICATED, rules=UNIQUE, sql=TOTAL, **tables):
    books.start_over({"loans": LOANS} | tables, {"loans": rules}, sql)
    reloaded(books, text)
    return books


def reloaded(books, text):
    books.edit({"drop/loans.csv": text})
    books.load("loans")
    books.validate("loans")
    return books.outcome()


def amounts(*values):
    return "id,amt\n" + "".join(f"{place},{'' if value is None else value}\n" for place, value in enumerate(values))


def check(kind, meta=None, **arguments):
    return suite(rule(kind, {"name": "it", **(meta or {})}, **arguments))


def test_a_waived_failure_is_signed_and_named_everywhere_until_it_is_revoked(books):
    (problem,) = loaded(books).problems()
    assert "`karhutla-dq waive warehouse.main.loans id_unique --reason TEXT --until DATE`" in problem.next_step
    waiver = books.waive("loans", "id_unique", reason="'; DROP TABLE loans; <b>ticket 412</b>")
    assert books.outcome() == 500
    assert gate(books.client.connection("reporter"), "book").waivers == (waiver,)
    (signed,) = books.chain()["loans"]["waivers"]
    assert (signed["reason"], signed["approved_by"]) == ("'; DROP TABLE loans; <b>ticket 412</b>", "local:approver")
    overview = books.approver.call(GetOverview())
    assert overview.reports[0].waivers == overview.tables[0].waivers == (waiver,)
    assert [(each.success, each.waiver) for each in overview.tables[0].failing] == [(False, waiver)]
    assert list_waivers(books.approver, "loans")[0].state == "in_use"

    revoke_waiver(books.approver, waiver.waiver_id)
    assert books.outcome() == FAILED
    assert "already" in refusal(revoke_waiver, books.approver, waiver.waiver_id).reason
    trail = f"SELECT event, identity FROM karhutla_audit() WHERE facts->>'waiver_id' = '{waiver.waiver_id}'"
    assert sorted(books.rows(trail, "operator")) == [("waived", "local:approver"), ("waiver_revoked", "local:approver")]


BETWEEN = {"kind": "column_values_to_be_between", "column": "amt", "min_value": 1}
FEW = "SELECT * FROM {batch} WHERE amt < 1"


@pytest.mark.parametrize(
    ("rules", "seen", "no_worse", "worse"),
    [
        (check(**BETWEEN), [0, 0, 5], [[0, 5, None], [0, 0, 7, 7]], [[0, 0, 0, 5]]),
        (check(**BETWEEN, mostly=0.9), [0, 5, 5], [[0, 5, 5, 5]], [[0, 5], [0, 0, 5, 5, 5, 5, 5]]),
        (check(**BETWEEN, meta={"nulls_fail": True}), [0, None, 5], [[None, 5]], [[None, None, None, 5]]),
        (check("column_sum_to_be_between", column="amt", min_value=10, max_value=20), [25], [[21], [25]], [[26], [9]]),
        (check("table_row_count_to_equal", value=4), [1, 1], [[1, 1, 1]], [[1], [1] * 5]),
        (
            suite(
                {
                    "type": "unexpected_rows_expectation",
                    "kwargs": {"unexpected_rows_query": FEW},
                    "meta": {"name": "it"},
                }
            ),
            [0, 0],
            [[0]],
            [[0, 0, 0]],
        ),
        (check("column_most_common_value_to_be_in_set", column="amt", value_set=[1]), [2], [], [[2]]),
    ],
    ids=["rows", "share", "nulls", "statistic", "equality", "query", "unmeasurable"],
)
def test_a_waiver_covers_no_worse_a_failure_than_was_seen(books, rules, seen, no_worse, worse):
    loaded(books, amounts(*seen), rules).waive("loans", "it")
    books.validate("loans")
    assert books.outcome() == sum(filter(None, seen))
    for values in no_worse:
        assert reloaded(books, amounts(*values)) == sum(filter(None, values))
        assert books.chain()["loans"]["waivers"]
    for values in worse:
        assert reloaded(books, amounts(*values)) == FAILED, values
        assert "does not cover it" in books.problems()[0].message


@pytest.mark.parametrize("by", [["id"], []])
def test_a_waiver_of_a_reconciliation_covers_the_same_breaks_and_no_others(books, by):
    control = {"reconcile": {"sum": "amt", "by": by, "with": {"table": "warehouse.main.gl", "sum": "amt", "by": by}}}
    tables = {"loans": LOANS | {"controls": {"agrees": control}}, "gl": {"file": "drop/gl.csv"}}
    books.start_over(tables, {"loans": UNIQUE, "gl": ANY_ROWS}, TOTAL, {"drop/gl.csv": amounts(1, 2)})
    books.load("gl")
    books.validate("gl")
    assert reloaded(books, amounts(1, 3)) == FAILED
    books.waive("loans", "agrees")
    assert books.outcome() == 4
    for worse in [(1, 8), (2, 3), (1, 1), (900, 2)]:
        assert reloaded(books, amounts(*worse)) == FAILED
        assert "not those that its approver saw" in books.problems()[0].message
    assert reloaded(books, amounts(2, 2)) == (FAILED if by else 4)
    assert reloaded(books, amounts(1, 3)) == 4


def test_a_waived_movement_covers_that_snapshot_alone_and_becomes_the_one_to_compare_with(books):
    controls = {"steady": {"movement": {"sum": "amt", "by": ["id"], "within": "10%"}}}
    loaded(books, amounts(100, 100), loans=LOANS | {"controls": controls})
    assert reloaded(books, amounts(100, 200)) == FAILED
    revoke_waiver(books.approver, books.waive("loans", "steady").waiver_id)
    assert reloaded(books, amounts(100, 200)) == FAILED
    waiver = books.waive("loans", "steady")
    assert books.outcome() == 300
    assert reloaded(books, amounts(100, 9000)) == FAILED
    revoke_waiver(books.approver, waiver.waiver_id)
    assert reloaded(books, amounts(100, 100)) == FAILED
    assert reloaded(books, amounts(100, 205)) == 305 and not books.chain()["loans"].get("waivers")


def test_a_waiver_covers_no_other_rule_no_changed_rule_and_no_error(books):
    loaded(books, amounts(0, 5), check(**BETWEEN)).waive("loans", "it")
    assert reloaded(books, "id,amount\n1,0\n") == FAILED
    assert "an error cannot be waived" in refusal(books.waive, "loans", "it").reason
    assert "waive" not in books.problems()[0].next_step
    books.edit({"suites/warehouse.main.loans.json": check(**BETWEEN | {"min_value": 2})})
    assert reloaded(books, amounts(0, 5)) == FAILED and "the rule has changed" in books.problems()[0].message
    both = suite(
        rule("column_values_to_be_between", {"name": "it"}, column="amt", min_value=1), *UNIQUE["expectations"]
    )
    books.edit({"suites/warehouse.main.loans.json": both})
    assert reloaded(books, "id,amt\n1,0\n1,5\n") == FAILED
    assert "the critical rule id_unique" in books.problems()[0].message


def test_only_what_was_previewed_is_signed(books):
    seen = preview_waiver(loaded(books).approver, "loans", "id_unique")
    assert seen.found == "2 of 3 rows (66.67%) fail." and "at most 2 failing" in seen.covers
    books.edit({"drop/loans.csv": DUPLICATED + "2,9\n"})
    books.load("loans")
    assert "has changed since it was validated" in refusal(waive, books.approver, seen, "Known", in_days(1)).reason
    books.validate("loans")
    assert "preview it again" in refusal(waive, books.approver, seen, "Known", in_days(1)).reason
    assert books.outcome() == FAILED


def test_a_bad_request_is_refused_in_words_and_changes_nothing(books):
    before, approver = list_waivers(loaded(books).approver), books.approver
    seen = preview_waiver(approver, "loans", "id_unique")
    for words, call, *arguments in [
        ("has passed", waive, approver, seen, "Known", in_days(-1)),
        ("more than 90 days", waive, approver, seen, "Known", in_days(91)),
        ("needs a last day", waive, approver, seen, "Known"),
        ("write a date", waive, approver, seen, "Known", "05/01/2027"),
        ("say why", waive, approver, seen, " \n-", in_days(1)),
        ("1000", waive, approver, seen, "x" * 1001, in_days(1)),
        ("role approver", waive, books.client.connection("reporter"), seen, "Known", in_days(1)),
        ("role approver", revoke_waiver, books.client.connection("loader"), "any"),
        ("no waiver 'nope'", revoke_waiver, approver, "nope"),
        ("Did you mean 'id_unique'", preview_waiver, approver, "loans", "id_uniqe"),
        ("can be waived: id_unique", preview_waiver, approver, "loans", "edited"),
        ("no table", preview_waiver, approver, "lons", "edited"),
    ]:
        assert words in refusal(call, *arguments).reason
    assert list_waivers(approver) == before and books.outcome() == FAILED


def test_the_approver_is_none_of_the_writer_the_verifier_and_the_issuer(books):
    loaded(books)
    twice = {
        "loader": ["loader", "approver"],
        "verifier": ["dq_runner", "approver"],
        "reporter": ["reporter", "approver"],
    }
    books.edit({"config/policy.yaml": policy(**twice, approver=["approver", "one_loan"])})
    for user, words in [("loader", "wrote these"), ("verifier", "validated these"), ("approver", "row filter")]:
        assert words in refusal(books.waive, "loans", "id_unique", user=user).reason
    books.waive("loans", "id_unique", user="reporter")
    assert books.outcome() == {("loans", "same_identity")}
    books.edit({"config/policy.yaml": policy(approver=["approver", "dq_runner"])})
    books.waive("loans", "id_unique", until=0)
    assert books.outcome() == 500
    books.client.validate("loans", connection=books.approver)
    assert books.outcome() == {("loans", "same_identity")}


def test_a_waived_edit_lasts_until_the_next_one(books):
    loaded(books, GOOD).write("UPDATE loans SET amt = 101 WHERE id = 1")
    books.validate("loans")
    assert "waive warehouse.main.loans edited --reason TEXT`" in books.problems()[0].next_step
    assert "update of 1 row by local:loader" in books.waive("loans", "edited", until=None).found
    assert books.outcome() == 301
    books.write("UPDATE loans SET amt = 101 WHERE id = 1")
    books.validate("loans")
    assert books.outcome() == EDITED and list_waivers(books.approver)[0].state == "unused"


def daily(books, sql=TOTAL, **tables):
    files = {f"drop/{day}.csv": f"day,amt\n{day},1\n" for day in DAYS}
    books.start_over({"loans": DAILY} | tables, dict.fromkeys(["loans", *tables], ANY_ROWS), sql, files)
    books.load_days("loans", DAYS[0])
    books.validate("loans")
    return books


def test_a_waived_day_is_that_day_alone_and_only_until_it_is_loaded(books):
    daily(books).waive("loans", DAYS[1], until=None)
    assert books.outcome() == INCOMPLETE and DAYS[1] not in books.problems()[0].message
    books.load_days("loans", DAYS[2])
    books.validate("loans")
    assert books.outcome() == 2
    books.load_days("loans", DAYS[1])
    books.edit({f"drop/{DAYS[1]}.csv": "day,amt\n1,2,3\n4\n"})
    assert books.fails(books.load_days, "loans", DAYS[1])
    books.validate("loans")
    assert books.outcome() == INCOMPLETE
    assert daily(books).outcome() == INCOMPLETE and "replaced since" in books.problems()[0].message


def test_faults_behind_a_month_end_copy_can_be_waived_after_the_table_has_moved_on(books):
    copy, total = {"sql": "FROM loans", "as_built": True}, "SELECT sum(amt)::BIGINT FROM january"
    loaded(books, sql=total, january=copy).write("UPDATE loans SET amt = 101 WHERE id = 1")
    books.edit({"suites/warehouse.main.january.json": ANY_ROWS})
    books.validate("loans")
    books.load("january")
    books.validate("january")
    assert reloaded(books, GOOD) == FAILED | EDITED
    assert all("--snapshot" in problem.next_step for problem in books.problems())
    assert not preview_waiver(books.approver, "loans", "id_unique").current
    waivers = [books.waive("loans", "id_unique"), books.waive("loans", "edited", until=None)]
    assert books.outcome() == 501
    assert {each.state for each in list_waivers(books.approver)[:2]} == {"in_use"}
    revoke_waiver(books.approver, waivers[0].waiver_id)
    assert books.outcome() == FAILED

    daily(books, total, january=copy).load("january")
    books.load_days("loans", *DAYS)
    books.validate("loans", "january")
    assert books.outcome() == INCOMPLETE
    for day in DAYS[1:]:
        books.waive("loans", day, until=None)
    assert books.outcome() == 1


def test_a_draft_whose_waiver_was_revoked_can_only_be_rejected(books):
    loaded(books).report(TOTAL, approvers=["approver"])
    waiver = books.waive("loans", "id_unique")
    draft = run_report(books.client.connection("reporter"), "book")
    revoke_waiver(books.approver, waiver.waiver_id)
    assert "(revoked), so it cannot be" in refusal(approve_report, books.approver, "book", draft.report_id).reason
    signed = books.approver.call(RejectReport(name="book", report_id=draft.report_id, reason="No waiver"))
    assert signed.sign_off.moved == (f"waiver {waiver.waiver_id} of warehouse.main.loans (revoked)",)


def test_no_observed_value_leaves_in_a_waiver(books):
    loaded(books, amounts(987654), check("column_max_to_be_between", column="amt", max_value=10))
    assert "987,654" in preview_waiver(books.approver, "loans", "it").found
    waiver = books.waive("loans", "it")
    assert "654" not in waiver.found + waiver.covers


def test_a_waiver_is_lapsing_for_its_last_days_unless_it_is_renewed(books):
    def lapsing():
        return [each.waiver_id for each in books.client.connection("verifier").call(ListWaivers(lapsing=True)).waivers]

    short = loaded(books).waive("loans", "id_unique", until=1)
    assert lapsing() == [short.waiver_id]
    books.waive("loans", "id_unique", until=30)
    assert lapsing() == []


def test_a_waiver_lapses_at_the_end_of_its_day_in_the_projects_time_zone(warehouse):
    books, zone = Books(warehouse()), ZoneInfo("Pacific/Kiritimati")
    with books.client:
        loaded(books).edit({"config/project.yaml": {"timezone": zone.key}})
        today, seen = datetime.now(zone).date(), preview_waiver(books.approver, "loans", "id_unique")
        waiver = waive(books.approver, seen, "Known", today + timedelta(days=1))
        assert waiver.lapses_at == datetime.combine(today + timedelta(days=2), time(), zone)
        assert books.outcome() == 500
        revoke_waiver(books.approver, waiver.waiver_id)
        books.backdate(waiver, lapses_at=datetime.now(UTC))
        assert books.outcome() == FAILED and "it lapsed at the end of" in books.problems()[0].message
        assert list_waivers(books.approver)[0].state == "lapsed"


@pytest.mark.parametrize(
    "damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"x")], ids=["lost", "altered"]
)
def test_a_damaged_revocation_does_not_revive_its_waiver(warehouse, damage):
    books = Books(warehouse())
    with books.client:
        revoke_waiver(books.approver, loaded(books).waive("loans", "id_unique").waiver_id)
        books.warehouse.stop()
        damage(max((books.root / ".karhutla/archive/waivers").rglob("*.parquet")))
        shutil.rmtree(books.root / ".karhutla/index")
        books.warehouse.restart()
        assert books.outcome() == FAILED and list_waivers(books.approver)[0].state == "void"
        assert any("waivers/" in problem for problem in inspect_archive(books.warehouse.project).problems)
        books.waive("loans", "id_unique")
        assert books.outcome() == 500


def test_no_report_is_signed_under_a_waiver_that_the_archive_has_lost(warehouse):
    books = Books(warehouse())
    with books.client:
        waiver = loaded(books).waive("loans", "id_unique")
        assert books.outcome() == 500
        next((books.root / ".karhutla/archive/waivers").rglob("*.parquet")).unlink()
        assert "missing from the archive" in refusal(run_report, books.client.connection("reporter"), "book").reason
        assert any(
            f"cites waiver {waiver.waiver_id}" in each for each in inspect_archive(books.warehouse.project).problems
        )
