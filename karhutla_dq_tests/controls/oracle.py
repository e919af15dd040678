"""Seeded books, and what a reconciliation of them must find, in plain Python. Each engine's tests inherit from here."""

from collections import defaultdict
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from karhutla_dq import Client
from karhutla_dq.client.reports import gate
from karhutla_dq.names import TableName
from karhutla_dq_tests.projects import rule, run_command, suite

KEYS = {"branch": ["a", "A", "a ", "", "é'", None], "code": [1, 2, None], "day": [date(2024, 1, 30), date(2024, 2, 1)]}
CONDITIONS = {None: lambda row: True, "code = 1 OR code IS NULL -- not 2": lambda row: row["code"] != 2}
CENT = Decimal("0.01")


def books(random):
    """Two tables of the same money in other rows, and a few differences. Some cancel out, and some are a cent."""
    ours, theirs = [], []
    for _ in range(60):
        keys = {name: random.choice(values) for name, values in KEYS.items()}
        amount = random.randrange(-(size := 10 ** random.choice([2, 6, 12, 15])), size) * CENT
        part = random.randrange(1000) * CENT
        ours.append(keys | {"amount": amount})
        theirs += [keys | {"amount": part}, keys | {"amount": amount - part}]
    for side in (ours, theirs):
        side.append(side[0] | {"amount": None})
        for change in (CENT, -CENT, Decimal(random.choice([0, 1, 250]))):
            row = random.choice(side[:-1])
            row["amount"] += change
    random.choice([ours, theirs]).append({"branch": "alone", "code": 1, "day": KEYS["day"][0], "amount": 0 * CENT})
    return ours, theirs


def as_arrow(rows):
    """`amount` is there twice: as a decimal, and as the double nearest to it."""
    types = {"branch": pa.string(), "code": pa.int64(), "day": pa.date32(), "amount": pa.decimal128(20, 2)}
    table = pa.Table.from_pylist(rows, pa.schema(types))
    rough = [None if row["amount"] is None else float(row["amount"]) for row in rows]
    return table.append_column("rough", pa.array(rough, "double"))


def some_reconciliation(random, other):
    sides = [
        {"by": [], "where": random.choice(list(CONDITIONS)), "sum": random.choice(["amount", "rough"])} for _ in "ab"
    ]
    counted, by = random.random() < 0.15, random.sample(list(KEYS), random.choice([0, 1, 2, 3, 3]))
    for side in sides:
        side |= {"by": by, "where": sides[0]["where"] if random.random() < 0.8 else side["where"]}
        side |= {"sum": None, "count": "rows"} if counted else {}
    return sides[0] | {"with": sides[1] | {"table": other}, "tolerance": random.choice([0, 0, 0.01, 1, "0.5%"])}


def totals(rows, side):
    found = defaultdict(Fraction)
    for row in filter(CONDITIONS[side.get("where")], rows):
        found[tuple(row[key] for key in side["by"])] += 1 if side.get("count") else Fraction(row["amount"] or 0)
    return dict(found)


def breaks(ours, theirs, tolerance, *, needs_both_sides=True):
    """Each break's difference by its keys, and the number of groups."""
    found, text = {}, str(tolerance)
    for keys in ours | theirs:
        base, difference = theirs.get(keys, 0), ours.get(keys, 0) - theirs.get(keys, 0)
        allowed = Fraction(text[:-1]) / 100 * abs(base) if text.endswith("%") else Fraction(text)
        if abs(difference) > allowed or (needs_both_sides and (keys in ours) != (keys in theirs)):
            found[keys] = difference
    return found, len(ours | theirs)


def check_against_oracle(served, names, rows, random, count):
    """Validates `count` random reconciliations of one table with the other, and a movement."""
    written = {f"r{number}": some_reconciliation(random, names[1]) for number in range(count)}
    wanted = {
        name: breaks(totals(rows[0], each), totals(rows[1], each["with"]), each["tolerance"])
        for name, each in written.items()
    }
    moved = {"sum": "rough", "by": ["branch"], "within": "150%"}
    days = [totals([row for row in rows[0] if row["day"] == day], moved) for day in reversed(KEYS["day"])]
    wanted["moved"] = breaks(*days, moved["within"], needs_both_sides=False)
    controls = {name: {"reconcile": each} for name, each in written.items()} | {"moved": {"movement": moved}}
    table = {"controls": controls, "partition": {"column": "day", "start": "2024-01-01"}}
    served.write_files({"config/tables.yaml": {"tables": {names[0]: table}}})
    with Client(served.root) as client:
        (published,) = client.validate(names[0]).published
    assert [each.error and each.error.message for each in published.validation.results] == [None] * len(wanted)
    ids = {each.name for each in published.results if each.result.pop("breaks_id", None)}
    assert ids == {name for name in written if wanted[name][0]}
    assert {each.name: (each.success, each.result) for each in published.results} == {
        name: (not found, {"unexpected_count": len(found), "group_count": groups})
        for name, (found, groups) in wanted.items()
    }
    return written, wanted


def check_export(served, table, written, wanted):
    done = run_command("explain", table, "--export", "breaks.parquet", cwd=served.root)
    assert done.returncode == 1, done.stderr
    exported = pq.read_table(served.root / "breaks.parquet").to_pylist()
    for name, each in written.items():
        rows = [row for row in exported if row["_dq_failed_rules"] == name]
        assert {tuple(row[key] for key in each["by"]): row["difference"] for row in rows} == wanted[name][0]
        assert [abs(row["difference"]) for row in rows] == sorted(map(abs, wanted[name][0].values()), reverse=True)


class SameControls:
    """For a module that gives the fixture `server`."""

    @pytest.fixture
    def warehouse(self, warehouse, server, monkeypatch):
        monkeypatch.setenv("BANK_URL", server.url)
        return warehouse

    def test_controls_agree_with_plain_python_within_the_catalog_and_across_catalogs(self, server, warehouse):
        served, random = warehouse({"config/sources.yaml": {"sources": {"bank": {"url": "${BANK_URL}"}}}}), Random(18)
        ours, theirs = books(random)
        server.load("book", as_arrow(ours))
        server.load("general", as_arrow(theirs))
        served.connect("loader").ingest(TableName.parse("warehouse.main.general"), as_arrow(theirs))
        book, near, far = f"bank.{server.schema}.book", f"bank.{server.schema}.general", "warehouse.main.general"
        count = 3 if server.name == "Spark" else 12
        check_against_oracle(served, (book, near), (ours, theirs), random, count)
        check_against_oracle(served, (far, book), (theirs, ours), random, count)
        check_export(served, book, *check_against_oracle(served, (book, far), (ours, theirs), random, count))

    def test_a_reconciliation_is_bound_to_the_snapshot_in_the_other_catalog(self, server, warehouse):
        days = [date(2024, 1, 1) + timedelta(age) for age in range(40)]
        rows = pa.table({"day": days, "n": [5] * 39 + [3]})
        there, here = f"bank.{server.schema}.posted", "warehouse.main.posted"
        tables = {
            here: {"controls": {"agrees": {"reconcile": {"sum": "n", "by": "day", "with": {"table": there}}}}},
            there: {
                "partition": {"column": "day", "start": "2024-01-01"},
                "controls": {"size": {"usual": {"mean": "n"}, "severity": "warning"}},
            },
        }
        files = {"config/sources.yaml": {"sources": {"bank": {"url": "${BANK_URL}"}}}}
        files[f"suites/{there}.json"] = suite(rule("table_row_count_to_be_between", min_value=1))
        served = warehouse(files | {"config/tables.yaml": {"tables": tables}})
        server.load("posted", rows)
        served.connect("loader").ingest(TableName.parse(here), rows)
        with Client(served.root) as client:
            assert client.validate(here).passed
            assert [each.table for each in gate(served.connect("reporter"), [TableName.parse(here)]).problems] != []
            (size,) = client.validate(there).published[-1].results
            assert size.summary == "Observed 3.000, where 4.950 to 5.050 is usual."
            assert gate(served.connect("reporter"), [TableName.parse(here)]).open
            with server.holding("posted", rows.slice(1)):
                client.validate(there)
                (problem,) = gate(served.connect("reporter"), [TableName.parse(here)]).problems
                assert (problem.table, problem.reason) == (here, "data_changed")
                assert client.validate(here).published[0].results[0].summary == "1 of 40 groups breaks."

    def test_explain_lists_no_row_of_another_engine_for_a_user_with_a_mask_on_it(self, server, warehouse):
        payees, staff = (f"bank.{server.schema}.{name}" for name in ("payees", "staff"))
        server.load("payees", pa.table({"id": [1, 2]}))
        server.load("staff", pa.table({"id": [2, 3], "nik": ["317202", "317203"]}))
        sql = f"SELECT s.nik FROM {{batch}} AS p JOIN {staff} AS s ON s.id = p.id"
        files = {
            "config/sources.yaml": {"sources": {"bank": {"url": "${BANK_URL}"}}},
            "config/classification.yaml": {"tags": {"pii": {"mask": "redact"}}, "columns": {f"{staff}.nik": "pii"}},
            f"suites/{payees}.json": suite(rule("unexpected_rows_expectation", unexpected_rows_query=sql)),
        }
        root = warehouse(files).root
        assert "317202" in run_command("explain", payees, cwd=root).stdout
        masked = run_command("explain", payees, "--as", "reporter", "--export", "rows.csv", cwd=root)
        assert "317202" not in masked.stdout + masked.stderr and not (root / "rows.csv").exists()
        assert f"this user has a mask or a row filter on {staff}" in masked.stdout
