"""After an append, a split and its checks read only the new rows, and give what they would on all of them."""

import random

import pytest

from karhutla_dq.client.source import WarehouseSource
from karhutla_dq_tests.quarantine.test_split import POSITIVE, named

ROWS = "SELECT range AS id, range - 1 AS amount, 'c' || range AS code FROM range(30)"


def known():
    return {"known": {"columns": ["amount"], "table": "@parent", "to": ["n"]}}


def sides(shop):
    return [shop.rows(f"SELECT * EXCLUDE (_ingested_at) FROM @orders_{side}") for side in ("valid", "quarantine")]


def split_after(shop, sql):
    """Whether the valid table only grew. Either way, both sides must be those of a whole split."""
    verifier, valid = shop.warehouse.connect("verifier"), {"table": shop.name("@orders_valid")}
    before = verifier.action("dq_snapshot", valid)["snapshot_id"]
    shop.write(sql)
    reply = shop.split()
    grew, found = bool(verifier.action("dq_snapshot", valid | {"since": [before]})["appended_since"]), sides(shop)
    times = shop.rows("FROM @orders_tagged ORDER BY ALL")
    assert shop.split() == reply  # With no new row, it is done whole.
    assert (sides(shop), shop.rows("FROM @orders_tagged ORDER BY ALL")) == (found, times)
    return grew


def test_a_split_is_extended_unless_a_new_row_shares_its_key_with_an_earlier_one(shop):
    shop.configure(
        POSITIVE,
        named("one", "column_values_to_be_unique", column="id"),
        named("once", "column_values_to_be_unique", "warning", column="code", row_condition="amount > 2"),
        named("form", "column_values_to_match_regex", "warning", column="code", regex="^(?!c1)"),
    )
    shop.load(ROWS)
    shop.split()
    assert split_after(shop, "INSERT INTO @orders VALUES (40, 1, 'c1'), (41, -1, 'x'), (42, 5, 'y'), (42, 5, 'y')")
    assert sides(shop)[0][-1] == (40, 1, "c1", ["form"]) and sides(shop)[1][-1] == (42, 5, "y", ["once", "one"])
    assert not split_after(shop, "INSERT INTO @orders VALUES (40, 1, 'z')")
    assert not split_after(shop, "INSERT INTO @orders VALUES (42, 1, 'z')")
    draw, ways = random.Random(1), set()
    for _ in range(6):
        rows = [(draw.randrange(120), draw.randrange(-1, 6), f"c{draw.randrange(120)}") for _ in range(2)]
        ways.add(split_after(shop, f"INSERT INTO @orders VALUES {', '.join(map(str, rows))}"))
    assert ways == {True, False}


@pytest.mark.parametrize(
    "kind, arguments",
    [
        ("column_values_to_be_increasing", {"column": "id"}),
        ("column_value_z_scores_to_be_less_than", {"column": "amount", "threshold": 1.5, "double_sided": True}),
    ],
)
def test_a_rule_that_compares_rows_judges_them_all_again(shop, kind, arguments):
    shop.configure(named("across", kind, **arguments))
    shop.load(ROWS)
    shop.split()
    assert not split_after(shop, "INSERT INTO @orders VALUES (3, 900, 'x')")
    assert sides(shop)[1] == [(3, 900, "x", ["across"])]


def test_a_changed_parent_rule_or_side_has_the_whole_table_split_again(shop):
    shop.configure(POSITIVE, references=known())
    shop.load(ROWS)
    shop.load("SELECT range AS n FROM range(20)", "@parent")
    shop.split()
    more = "INSERT INTO @orders VALUES (50, 25, 'x')"
    assert split_after(shop, more)
    assert not split_after(shop, f"{more}; INSERT INTO @parent VALUES (25)")
    assert not split_after(shop, f"{more}; DELETE FROM @orders_valid WHERE id = 5")
    assert not split_after(shop, f"{more}; UPDATE @orders SET amount = -5 WHERE id = 5")
    shop.configure(named("positive", "column_values_to_be_between", column="amount", min_value=9), references=known())
    assert not split_after(shop, more)


def test_the_checks_of_a_split_read_only_its_new_rows_and_still_find_each_fault(shop, monkeypatch):
    shop.configure(POSITIVE, quarantine={"max_rate": 0.2})
    shop.load("SELECT * REPLACE (NULL::TEXT AS code) FROM (" + ROWS + ")")
    shop.split()
    shop.vouch_for("@orders")
    assert shop.failed() == set()
    asked, fetch = [], WarehouseSource.fetch
    monkeypatch.setattr(WarehouseSource, "fetch", lambda self, sql: asked.append(sql) or fetch(self, sql))

    shop.write("INSERT INTO @orders VALUES (40, 1, '7'), (41, -1, NULL)")
    shop.split()
    shop.vouch_for("@orders")
    assert (shop.failed(), shop.gate()) == (set(), set())
    assert [sql.count("karhutla_appended") for sql in asked if "balance" in sql] == [3]

    shop.write("INSERT INTO @orders VALUES (42, 1, NULL); INSERT INTO @orders_valid VALUES (42, 2, NULL, [], now())")
    assert shop.failed() == shop.failed() == {"split_is_exact"}
    shop.split()
    assert shop.failed() == set()
    shop.write("DELETE FROM @orders_quarantine WHERE id = 41")
    assert shop.failed() == {"split_is_exact"}
    shop.split()
    assert shop.failed() == set()

    shop.write("INSERT INTO @orders VALUES (43, -1, '900.50')")  # The text column now looks like an amount.
    shop.split()
    assert shop.failed() == {"quarantine_rate"}
