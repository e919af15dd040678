import pytest

from karhutla_dq.errors import Refused
from karhutla_dq_tests.projects import rule, suite

PARTS = ("@orders_tagged", "@orders_valid", "@orders_quarantine")
VIEWS = ("dq_expectations_summary", "dq_quarantine_summary", "dq_referential_orphans", "dq_quarantine_rate")
READ, WRITE = {"warehouse": ["read"]}, {"warehouse": ["read", "write"]}


@pytest.fixture
def shop(shop):
    shop.configure(
        rule("column_values_to_match_regex", {"name": "digits"}, column="nik", regex=r"^\d+$"),
        references={"unknown_branch": {"columns": "branch", "table": "@branches", "severity": "warning"}},
        quarantine={"max_rate": 1},
        partition={"column": "day", "start": "2024-01-01"},
    )
    shop.load("SELECT 'A' AS branch, 'boss' AS head", "@branches")
    shop.load("""SELECT *, DATE '2024-01-01' AS day
                 FROM (VALUES ('A', '11112222'), ('A', 'xxxx3333'), ('B', '4444'), ('B', 'y')) t(branch, nik)""")
    shop.split()
    return shop


def tag(shop, *columns):
    classified = {"tags": {"pii": {"mask": "partial"}}, "columns": {shop.name(column): "pii" for column in columns}}
    shop.warehouse.write_files({"config/classification.yaml": classified})


def grant(shop, **roles):
    roles = {"loader": {"catalogs": WRITE}, "dq_runner": {"catalogs": READ}} | roles
    subjects = [{"match": {"user": "verifier" if role == "dq_runner" else role}, "roles": [role]} for role in roles]
    for role in roles.values():
        for key in ("catalogs", "row_filters"):
            role[key] = {shop.name(name): value for name, value in role.get(key, {}).items()}
    shop.warehouse.write_files({"config/policy.yaml": {"roles": roles, "subjects": subjects}})


def in_views(shop, user):
    own = ["table_name = '@orders'", *["source = 'orders'"] * 3]
    return [bool(shop.rows(f"FROM {view} WHERE {where}", user)) for view, where in zip(VIEWS, own, strict=True)]


def test_a_tag_added_after_the_split_masks_all_three_and_the_failed_rules_stay_readable(shop):
    tag(shop, "@orders.nik")
    for _ in range(2):
        shown = [
            shop.rows(f"SELECT nik, _dq_failed_rules FROM {part} WHERE branch = 'A'", "reporter") for part in PARTS
        ]
        good, bad = ("****2222", []), ("****3333", ["digits"])
        assert shown == [[good, bad], [good], [bad]]
        shop.split()
    shop.vouch_for("@orders")
    assert (shop.failed(), shop.gate()) == ({"unknown_branch"}, set())


def test_a_copy_of_any_of_the_three_is_masked_as_the_source_is(shop):
    tag(shop, "@orders.nik")
    for part in PARTS:
        shop.load(f"SELECT branch, nik AS renamed FROM {part}", "@copy")
        assert {(branch, nik[:4]) for branch, nik in shop.rows("FROM @copy WHERE branch = 'A'", "reporter")} == {
            ("A", "****")
        }


def test_the_tagged_table_has_its_own_grants_and_verdict(shop):
    grant(shop, own={"catalogs": {"@orders_tagged": ["read"]}}, sides={"catalogs": dict.fromkeys(PARTS[1:], ("read",))})
    assert shop.rows("SELECT count(*) FROM @orders_tagged", "own") == [(4,)]
    with pytest.raises(Refused, match="PERMISSION_DENIED"):
        shop.rows("FROM @orders_tagged", "sides")
    (shop.warehouse.root / "config/policy.yaml").unlink()
    checks = suite(rule("column_values_to_be_unique", column="nik"))
    shop.warehouse.write_files({shop.name("suites/@orders_tagged.json"): checks})
    shop.vouch_for("@orders")
    for _ in range(2):
        assert (shop.failed("@orders_tagged"), shop.gate("@orders_tagged")) == (set(), set())
    shop.split()
    assert shop.gate("@orders_tagged") == {"data_changed"}


def test_a_catalog_may_have_the_name_of_a_splits_schema(shop):
    catalog = shop.schema.partition(".")[2]
    grant(shop, loader={"catalogs": WRITE | {catalog: ["read", "write"]}})
    shop.load("SELECT 1 AS other", f"{catalog}.main.orders_valid")
    for _ in range(2):
        assert shop.rows("SELECT count(*) FROM @orders_tagged") == [(4,)]
        shop.split()


def test_masks_and_filters_outlast_the_config_that_made_the_tables(shop):
    (shop.warehouse.root / "config/tables.yaml").unlink()
    tag(shop, "@orders.nik")
    grant(shop, reporter={"catalogs": READ, "row_filters": {"@orders": "branch = 'A'"}})
    assert shop.rows("SELECT nik FROM @orders_quarantine", "reporter") == [("****3333",)]


@pytest.mark.parametrize("misspelt", ["@orders.nikk", "@ordrs.nik"])
def test_a_misplaced_tag_closes_the_three_as_it_does_the_source(shop, misspelt):
    tag(shop, misspelt)
    for table in ("@orders", *PARTS):
        with pytest.raises(Refused, match="PERMISSION_DENIED.*classification.yaml"):
            shop.rows(f"FROM {table}", "reporter")


def test_the_sources_row_filter_holds_on_all_three_beside_their_own(shop):
    filters = {"@orders": "orders.branch = 'A'", "@orders_tagged": "len(_dq_failed_rules) = 0"}
    grant(shop, reporter={"catalogs": WRITE, "row_filters": filters})
    shown = [shop.rows(f"SELECT nik FROM {part}", "reporter") for part in PARTS]
    assert shown == [[("11112222",)], [("11112222",)], [("xxxx3333",)]]
    with pytest.raises(Refused, match="PERMISSION_DENIED"):
        shop.split("reporter")
    with pytest.raises(Refused, match="out of its row filters"):
        shop.write("ALTER TABLE @orders_valid RENAME TO loose")


def test_the_loader_must_see_all_that_the_split_reads(shop):
    grant(shop)
    tag(shop, "@branches.head")
    shop.split()
    for column in ("@orders.nik", "@branches.branch"):
        tag(shop, column)
        with pytest.raises(Refused, match="must unmask pii"):
            shop.split()
    tag(shop)
    grant(shop, loader={"catalogs": WRITE, "row_filters": {"@branches": "false"}})
    with pytest.raises(Refused, match="has a row filter"):
        shop.split()


def test_a_verifier_behind_a_mask_proves_nothing(shop):
    grant(shop)
    tag(shop, "@orders.day", "@branches.branch")
    errors = {name: entry["error"] for name, entry in shop.validate().items()}
    assert errors == {"digits": None} | dict.fromkeys(
        ("unknown_branch", "split_is_exact", "quarantine_rate"), "masked_column"
    )


def test_the_views_show_a_reader_only_the_sources_that_they_may_read_whole(shop):
    shop.validate("@orders")
    grant(
        shop,
        whole={"catalogs": {"@orders": ["read"]}},
        filtered={"catalogs": READ, "row_filters": {"@orders": "true"}},
        stranger={"catalogs": {"@branches": ["read"]}},
    )
    assert in_views(shop, "whole") == [True] * 4
    assert in_views(shop, "filtered") == in_views(shop, "stranger") == [False] * 4
    tag(shop, "@orders.day")
    for view in VIEWS:
        assert not shop.rows(f"FROM {view} WHERE event_date = '2024-01-01'", "whole")
