"""config/checks/ in a project, against the real warehouse."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from karhutla_dq.client.client import Client
from karhutla_dq.formats.registry import read_rule
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.rules.results import jsonable
from karhutla_dq_tests.koality.configs import check, config, day, where
from karhutla_dq_tests.koality.test_filters import EVERY_TYPE, SHOPS, of_shop
from karhutla_dq_tests.projects import rule, run_command, suite, write_files

T, R = TableName.qualify("t"), TableName.qualify("r")
FILE = "config/checks/daily.yaml"
COUNT = check("Count", table="t")
MATCH = check("MatchRate", "v", left_table="t", right_table="r", join_columns=["v"], lower_threshold=0.5)
ROLES = {
    "loader": {"catalogs": {"warehouse": ["read", "write"]}, "unmask": ["secret"]},
    "dq_runner": {"catalogs": {"warehouse": ["read"]}},
    "reporter": {"catalogs": {"warehouse": ["read"]}},
}
USERS = {"loader": "loader", "verifier": "dq_runner", "reporter": "reporter"}
BASE = {
    "config/project.yaml": {"timezone": "UTC"},
    "config/classification.yaml": {"tags": {"secret": {"mask": "redact"}}},
    "config/policy.yaml": {
        "roles": ROLES,
        "subjects": [{"match": {"user": u}, "roles": [r]} for u, r in USERS.items()],
    },
    "config/reports.yaml": {"reports": {"total": {"sql": "SELECT count(*) AS n FROM t"}}},
}


@pytest.fixture(scope="module")
def served(module_warehouse):
    return module_warehouse(BASE)


class Shop:
    def __init__(self, warehouse):
        self.warehouse, self.write = warehouse, warehouse.write_files
        self.loader, self.verifier, self.reporter = map(warehouse.connect, USERS)

    def validate(self, *checks, engine="sql", **defaults):
        if checks:
            self.write({FILE: config(*checks, setup="THIS NEVER RUNS ${UNSET}", accessor="wh", **defaults)})
        (published,) = Client(self.warehouse.project).validate(T, connection=self.verifier, engine=engine).published
        return published

    def reasons(self):
        return [each["reason"] for each in self.reporter.action("dq_gate", {"report": "total"})["problems"]]

    def publish(self, result):
        snapshot = self.verifier.action("dq_snapshot", {"table": str(T)})
        request = {key: snapshot[key] for key in ("table", "snapshot_id", "reads", "rows")}
        return self.verifier.action("dq_publish", request | {"result": result})


@pytest.fixture
def shop(served):
    served.write_files(BASE)
    opened = Shop(served)
    for statement in SHOPS.replace("CREATE TABLE", "CREATE OR REPLACE TABLE").split(";"):
        opened.loader.execute(statement)
    return opened


def test_every_type_is_published_covered_and_opens_the_gate(shop):
    kinds = [each | {"iqr_factor": 9} if "how" in each else each for each in EVERY_TYPE]
    checks = [of_shop(each, "shop", name, "2026-03-09") for name in ("S0", "S4") for each in kinds]
    shop.write({FILE: config(*checks, table="t", result_table="t")})
    assert shop.reasons() == ["not_validated"]
    for engine in ("sql", "gx"):
        receipt = shop.validate(engine=engine).receipt.model_dump()
        assert [each["error"] for each in receipt["results"] if not each["success"]] == []
    assert (receipt["suite"], receipt["covered"], receipt["partial"]) == ("checks/daily", True, False)
    assert receipt["results"][0]["name"].startswith("v_null_ratio_S0_")
    assert all("observed_value" in each["result"] for each in receipt["results"])
    assert shop.reasons() == ["not_validated"]  # of the table that its match rate reads
    shop.write({"suites/warehouse.main.r.json": suite(rule("table_row_count_to_be_between", min_value=0))})
    Client(shop.warehouse.project).validate(R, connection=shop.verifier)
    assert shop.reasons() == []
    assert shop.reporter.query("CALL karhutla_report_run('total')").read_all()["rows"].to_pylist() == [1]
    shop.loader.execute("DELETE FROM r WHERE v = 2")
    assert shop.reasons() == ["data_changed"] * 2


def test_a_match_rate_is_measured_again_when_only_its_other_table_changed(shop):
    assert shop.validate(MATCH).receipt.model_dump()["success"]
    shop.loader.execute("DELETE FROM r WHERE v > 5")
    assert not shop.validate().receipt.model_dump()["success"]
    assert shop.reasons() == ["failed_critical"]


def test_no_data_closes_the_gate_unless_the_check_only_monitors(shop):
    empty = COUNT | {"filters": day()}
    (result,) = shop.validate(empty).receipt.model_dump()["results"]
    assert (result["error"], shop.reasons()) == ("no_data", ["failed_critical"])
    receipt = shop.validate(empty, COUNT | {"upper_threshold": 1}, monitor_only=True).receipt.model_dump()
    assert (receipt["failed_warning"], shop.reasons()) == (2, [])


def test_only_the_reviewed_thresholds_filters_and_day_cover_a_check(shop):
    published = shop.validate(COUNT | {"lower_threshold": 1, "filters": day("today", operator="<=")})
    stale = str(datetime.now(UTC).date() - timedelta(2))
    for weaker in ({"lower_threshold": 0}, {"filters": {}}, {"today": stale}, {"timezone": "Asia/Jakarta"}, {}):
        result = published.validation.to_json_dict()
        result["results"][0]["expectation_config"]["kwargs"] |= weaker
        assert shop.publish(result)["covered"] == (not weaker)
        assert shop.reasons() == (["suite_changed"] if weaker else [])
    result["results"][0]["result"]["observed_value"] = 0
    assert shop.publish(result)["results"][0]["error"] == "contradictory"


def test_days_are_the_projects(shop):
    zone = "Pacific/Kiritimati" if datetime.now(UTC).hour >= 11 else "Etc/GMT+12"  # where it is another day
    today = datetime.now(ZoneInfo(zone)).date()
    shop.write({"config/project.yaml": {"timezone": zone}})
    hours = f"TIMESTAMPTZ '{today} 00:00:00 {zone}' - to_hours(i)"
    shop.loader.execute(f"CREATE OR REPLACE TABLE t AS SELECT {hours} AS d, {{'n': i}} AS s FROM range(1, 37) r(i)")
    checks = [check("Min", "s.n"), check("Max", "s.n"), check("RelCountChange", "*", rolling_days=1)]
    receipt = shop.validate(*checks, table="t", filters=day()).receipt.model_dump()
    assert [each["result"]["observed_value"] for each in receipt["results"]] == [1, 24, 1]
    assert shop.reasons() == []


@pytest.mark.parametrize(
    ("masked", "written", "error"),
    [
        ("t.v", check("Max", "v", table="t"), "masked_column"),
        ("t.v", check("NullRatio", "v", table="t"), None),
        ("t.shop", COUNT | {"filters": where("shop", "!=", "S1")}, "masked_column"),
        ("r.shop", MATCH | {"filters_right": where("shop", "!=", "S1")}, "masked_column"),
        ("r.shop", MATCH, None),
        ("t.shop", MATCH | {"right_table": "t", "filters_right": where("shop", "!=", "S1")}, "masked_column"),
        ("t.shop", MATCH | {"right_table": "seen", "filters_right": where("place", "!=", "S1")}, "masked_column"),
    ],
)
def test_a_masked_column_gives_no_verdict_and_a_tagged_one_no_value(shop, masked, written, error):
    shop.loader.execute("CREATE OR REPLACE VIEW seen AS SELECT shop AS place, v FROM t")
    tagged = BASE["config/classification.yaml"] | {"columns": {f"warehouse.main.{masked}": "secret"}}
    shop.write({"config/classification.yaml": tagged})
    (result,) = shop.validate(written).receipt.model_dump()["results"]
    assert (result["error"], result["success"]) == (error, not error)
    assert ("observed_value" in result["result"]) == (written == MATCH)


def test_a_broken_file_closes_the_gate(shop):
    shop.validate(COUNT)
    for broken in (config(COUNT | {"lower_treshold": 1}), "check_bundles: [", ""):
        shop.write({FILE: broken})
        assert shop.reasons() == ["suite_changed"]


def test_lint_names_the_check_that_is_wrong(shop):
    shop.write({FILE: config(COUNT, MATCH)})
    assert run_command("lint", cwd=shop.warehouse.root).returncode == 0
    wrong = [
        COUNT | {"filters": where("shp", "=", 1)},
        MATCH | {"right_table": "rr"},
        MATCH | {"filters_right": day(column="dd")},
    ]
    shop.write({FILE: config(*wrong)})
    found = run_command("lint", cwd=shop.warehouse.root).stdout
    assert f"{FILE}: check_bundles.b.0: warehouse.main.t has no column 'shp'" in found
    assert "check_bundles.b.1: warehouse.main.rr is neither" in found
    assert "check_bundles.b.2: warehouse.main.r has no column 'dd'" in found


def suites(folder, files):
    return Project(write_files(folder, files)).suites


@pytest.mark.parametrize(
    ("broken", "of_r"),
    [
        (config(COUNT | {"upper_treshold": 1}), False),
        (config(COUNT, filters=day("soon")), False),
        (config({"check_type": "CountCheck", "tabel": "r"}, table="t"), True),
        (config(COUNT, check("Count")), True),
        (config(COUNT) | {"check_bundle": []}, True),
        ("name: [", True),
        ("name: é".encode("latin-1"), True),
    ],
)
def test_a_broken_file_counts_against_every_table_that_it_may_be_meant_for(tmp_path, broken, of_r):
    folder = suites(tmp_path, {FILE: broken, "config/checks/README.md": "notes"})
    ((label, problem),) = [(file.label, file.problem) for file in folder.of(T)]
    assert label == FILE and problem.startswith(FILE)
    assert bool(folder.of(R)) == bool(folder.misnamed()) == of_r


def test_tables_are_the_warehouses_unless_the_accessor_is_one_of_the_projects_catalogs(tmp_path):
    names = ("a", "s.b", "crm.c", "warehouse.d", "other.s.e")
    files = {"config/checks/more/x.yml": config(*(COUNT | {"table": name} for name in names), accessor="crm")}
    expected = ["other.s.e", "warehouse.main.a", "warehouse.main.c", "warehouse.main.d", "warehouse.s.b"]
    assert list(map(str, suites(tmp_path, files).tables())) == expected
    folder = suites(tmp_path, {"suites/crm.main.a.json": suite(rule("column_to_exist", column="id"))})
    assert list(map(str, folder.tables()))[:3] == ["crm.main.a", "crm.main.c", "crm.s.b"]
    assert [file.suite.name for file in folder.of(TableName.parse("crm.main.a"))] == ["checks", "checks/more/x"]


def test_a_relative_date_matches_for_an_hour_after_midnight_and_keeps_its_name_and_digest(tmp_path):
    files = {FILE: config(COUNT, filters=day()), "config/project.yaml": {"timezone": "Asia/Jakarta"}}
    reviewed = suites(tmp_path, files).of(T)[0].suite
    midnight = datetime(2026, 3, 9, 17, tzinfo=UTC)
    (before,), (after,) = reviewed.at(midnight - timedelta(seconds=1)).rules, reviewed.at(midnight).rules
    assert (before.check.day, after.check.day) == (date(2026, 3, 8), date(2026, 3, 9))
    assert (before.name, before.digest) == (after.name, after.digest)
    published = read_rule(jsonable(before.config))
    assert published.digest != before.digest
    minutes = (-24 * 60 - 5, -5, 59, 61)
    assert [after.matches(published, midnight + timedelta(minutes=n)) for n in minutes] == [False, True, True, False]


def test_checks_are_dagster_asset_checks_that_stop_a_report(tmp_path):
    from karhutla_dq_tests.orchestration.shop import NETWORK, ORDERS, SALES, SHOP, evaluations, materialized, run

    north = where("branch", "=", "north", type="identifier")
    checks = [
        check("Max", "amount", upper_threshold=15),
        check("Count", filters=where("id", ">", 9), monitor_only=True),
    ]
    result = run(
        write_files(tmp_path, SHOP | {FILE: config(*checks, table="orders", bundle={"filters": {"b": north["f"]}})})
    )
    found = {name: each for name, each in evaluations(result, ORDERS).items() if name.startswith("checks_daily__")}
    most = found.pop("checks_daily__amount_max_north")
    assert (most.passed, most.severity.value, most.metadata["observed_value"].value) == (False, "ERROR", 20)
    (monitored,) = found.values()
    assert monitored.severity.value == "WARN" and "no data" in monitored.description
    assert SALES not in materialized(result) and NETWORK in materialized(result)
