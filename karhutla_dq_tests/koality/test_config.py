import copy

import pytest

from karhutla_dq.errors import ConfigError, SuiteError
from karhutla_dq.formats.koality.config import parse_config
from karhutla_dq.formats.koality.overwrites import overwritten
from karhutla_dq.formats.koality.suites import parse_checks
from karhutla_dq_tests.koality.configs import check, config, day, where

COUNT = check("Count", table="t")
SHOP = {"shop_id": {"column": "shop_code", "value": "S1", "type": "identifier"}}
LAYERED = parse_checks(
    b"""
name: layered
defaults:
  check_type: CountCheck
  value_set: [a]
  filters:
    day: {column: d, value: yesterday, type: date}
    shop: {column: shop, type: identifier}
check_bundles:
  - name: one.two
    defaults: {table: t, lower_threshold: 1, filters: {shop: {value: S1}}}
    checks:
      - &plain {}
      - {filters: {shop: S2, day: {operator: ">="}}, lower_threshold: 2}
      - *plain
  - name: one
    checks: [{table: u, check_type: ValuesInSetCheck, check_column: c, filters: {shop: "*"}}]
""",
    "layered",
)


def entries(document, *overwrites):
    return parse_config(overwritten(document, (each.split("=", 1) for each in overwrites)), "c.yaml").entries


def filters(*overwrites):
    return [" and ".join(map(str, entry.check.selection.active)) for entry in entries(LAYERED, *overwrites)]


def test_defaults_merge_by_filter_and_field_and_never_leak_into_later_checks():
    assert filters() == [
        "d = yesterday and shop = 'S1'",
        "d >= yesterday and shop = 'S2'",
        "d = yesterday and shop = 'S1'",
        "d = yesterday",
    ]
    assert [entry.check.min_value for entry in entries(LAYERED)] == [1, 2, 1, None]


@pytest.mark.parametrize(
    ("path", "changed"),
    [
        *(
            (path, [0, 1, 2, 3])
            for path in ("day", "filters.day", "defaults.filters.day", "defaults.filters.day.value")
        ),
        ("check_bundles.one.two.filters.day", [0, 1, 2]),
        ("check_bundles.one.two.defaults.filters.day", [0, 1, 2]),
        ("check_bundles.one.day", [3]),
        ("check_bundles.one.two.0.filters.day", [0]),
        ("check_bundles.one.two.checks.1.day", [1]),
    ],
)
def test_an_overwrite_reaches_the_checks_below_its_level(path, changed):
    before = copy.deepcopy(LAYERED)
    assert [index for index, each in enumerate(filters(f"{path}=2023-06-15")) if "2023-06-15" in each] == changed
    assert before == LAYERED


def test_overwrites_set_fields_keys_and_lists():
    assert filters(
        "filters.day.column=e",
        "filters.day.operator=IN",
        "day=[today, 20240101]",
        "check_bundles.one.two.1.day.operator=IN",
    )[3] == ("e IN (today, 20240101)")
    first, second, _, last = entries(
        LAYERED,
        "defaults.monitor_only=true",
        "upper_threshold=1e3",
        "value_set=x, y",
        "check_bundles.one.two.0.table=2024",
        "check_bundles.one.identifier_format=filter_name",
    )
    assert (first.reporting.monitor_only, first.check.max_value, last.check.value_set) == (True, 1000, ("x", "y"))
    assert (first.check.table, second.check.table) == ("2024", "t")
    assert (first.identifier_column, last.identifier_column) == ("IDENTIFIER", "SHOP")


@pytest.mark.parametrize(
    ("overwrite", "cause"),
    [
        ("dey=today", "Did you mean 'day'"),
        ("defaults.monitor_onl=true", "Did you mean 'monitor_only'"),
        ("monitor_only=ture", "valid boolean"),
        ("filters.dey=today", "dey: it has no column"),
        ("filters.day.colum=x", "Did you mean 'column'"),
        ("check_bundles.onee.table=x", "Did you mean 'one'"),
        ("check_bundles.one.1.table=x", "this bundle has 1"),
        ("check_bundles.one=x", "must end in a key"),
        ("check_bundles.one.0=x", "must end in a key"),
    ],
)
def test_an_overwrite_that_would_do_nothing_is_an_error(overwrite, cause):
    with pytest.raises((ConfigError, SuiteError), match=cause):
        entries(LAYERED, overwrite)


@pytest.mark.parametrize(
    ("form", "written", "expected"),
    [
        ("identifier", SHOP, ("IDENTIFIER", "shop_code=S1")),
        ("filter_name", SHOP, ("SHOP_ID", "S1")),
        ("column_name", SHOP, ("SHOP_CODE", "S1")),
        ("identifier", {}, ("IDENTIFIER", "ALL")),
        ("identifier", {"shop_id": SHOP["shop_id"] | {"value": "*"}}, ("IDENTIFIER", "shop_code=*")),
        ("filter_name", {"shop_id": {"type": "identifier"}}, ("SHOP_ID", "every")),
    ],
)
def test_the_identifier_formats(form, written, expected):
    (entry,) = entries(config(COUNT, filters=written, identifier_format=form, identifier_placeholder="every"))
    assert (entry.identifier_column, entry.identifier) == expected


OUTLIER = check("IqrOutlier", "v", table="t", interval_days=3, how="both", iqr_factor=1.5, filters=day())
OTHER_SHOP = {"filters": {"shop": SHOP["shop_id"]}}


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (
            config(COUNT | {"uper_threshold": 0}),
            "check_bundles.b.0: unknown key 'uper_threshold'. Did you mean 'upper_",
        ),
        (config(COUNT, COUNT, bundle={"lower_treshold": 0}), "check_bundles.b.defaults: unknown key 'lower_treshold'"),
        (config(check("Count"), tabel="t"), "defaults: unknown key 'tabel'. Did you mean 'table'"),
        (config(COUNT) | {"database_setpu": ""}, "Did you mean 'database_setup'"),
        (config(check("NulRatio", "v", table="t")), "Did you mean 'NullRatioCheck'"),
        (config({"table": "t"}), "check_type is required"),
        (config(COUNT | {"regex_to_match": "a"}), "CountCheck does not take regex_to_match"),
        (config(COUNT | {"today": "2026-01-01"}), "unknown key 'today'"),
        (config(COUNT | {"upper_threshold": None}), "upper_threshold is empty"),
        (config(COUNT | {"upper_threshold": "0,5"}), "upper_threshold: must be a number"),
        (config(COUNT | {"distinct": True}), "distinct needs a check_column"),
        (config(COUNT | {"log_path": "x"}), "belongs in the global defaults"),
        (config(check("NullRatio", table="t")), "check_column: is required"),
        (config(check("NullRatio", "*", table="t")), "cannot take"),
        (config(check("ValuesInSet", "v", table="t", value_set=[])), "value_set"),
        (config(check("MatchRate", "v", left_table="t", right_table="u")), "needs join_columns"),
        (config(OUTLIER | {"iqr_factor": 1}), "iqr_factor"),
        (config(OUTLIER | {"filters": {}}), "needs a filter with type: date"),
        (config(COUNT, filters=[1]), "filters must map"),
        (config(COUNT, filters=day("yesterdy")), "'yesterdy' is not a date"),
        (config(COUNT, filters=day() | where("e", "=", "today", type="date")), "only one filter may have type: date"),
        (config(COUNT, filters={"f": {"column": "c"}}), "f: it has no value"),
        (config(COUNT, filters={"f": {"column": "c", "type": "identifier"}}), "f: it has no value"),
        (config(COUNT, filters={"f": {"column": "c", "value": 1, "operater": ">"}}), "Did you mean 'operator'"),
        (config(COUNT, filters=where("c", "=", [1])), "IN and NOT IN take a list"),
        (config(COUNT, filters=where("c", "IN", 1)), "IN and NOT IN take a list"),
        (config(COUNT, filters=where("c", ">", None)), "null goes only with"),
        (config(COUNT, filters=where("c", "; --", 1)), "operator"),
        (config(COUNT, identifier_format="filter_name"), "on every check"),
        (config(COUNT | {"filters": SHOP}, COUNT | OTHER_SHOP, identifier_format="filter_name"), "SHOP_ID and SHOP"),
        ([], "is a mapping"),
    ],
)
def test_a_mistake_gets_one_line_that_names_its_cause(document, cause):
    with pytest.raises(SuiteError, match=cause) as raised:
        parse_config(document, "c.yaml")
    assert str(raised.value).startswith("c.yaml: ") and "\n" not in str(raised.value)


def test_values_are_read_as_they_were_typed():
    typed = b"[NO, on, 010, 12:30, 2026-03-01, =, true, 10, -1.5, .inf, ~]"
    assert parse_checks(typed, "c") == [
        "NO",
        "on",
        "010",
        "12:30",
        "2026-03-01",
        "=",
        True,
        10,
        -1.5,
        float("inf"),
        None,
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[" * 100_000, "nested too deeply|nesting depth"),
        (b"a: 1\na: 2", "line 2: 'a' appears twice"),
        (b"&a [*a, *a, *a, *a, *a, *a, *a, *a, *a]", "aliases"),
    ],
    ids=["deep", "repeated", "endless"],
)
def test_bad_yaml_is_refused(content, cause):
    with pytest.raises(ConfigError, match=cause):
        parse_checks(content, "c")
