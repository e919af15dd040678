import json
from datetime import UTC, datetime

import pytest

from karhutla_dq.formats.registry import FORMATS, read_rule
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.rules.results import jsonable
from karhutla_dq_tests.dbt.manifests import generic, model, project_files
from karhutla_dq_tests.projects import rule, suite, write_files

VALID = TableName.qualify("orders_valid")
KEY = {"columns": "shop", "table": "warehouse.main.shops"}
CHECK = {"check_type": "NullRatioCheck", "table": "orders", "check_column": "id", "upper_threshold": 0}
# A new format needs a file here.
FILES = {
    "suites/warehouse.main.orders.json": suite(rule("column_values_to_be_unique", column="id"), name="keys"),
    "config/checks/shop.yaml": {"name": "shop", "check_bundles": [{"name": "nulls", "checks": [CHECK]}]},
    "config/tables.yaml": {"tables": {"warehouse.main.orders": {"references": {"shop": KEY}, "quarantine": True}}},
}
# These formats' suites are not those of a valid table.
MODEL = model("counted", "select 1 as id")
BESIDE_THE_SPLIT = project_files(MODEL, generic("id", "unique", MODEL, column_name="id")) | {
    "config/tables.yaml": {
        "tables": FILES["config/tables.yaml"]["tables"]
        | {"warehouse.main.shops": {"controls": {"volume": {"usual": {"count": "rows"}}}}}
    }
}


@pytest.fixture
def suites(tmp_path):
    return [file.suite for file in Project(write_files(tmp_path, FILES)).suites.of(VALID)]


@pytest.mark.parametrize("suite_format", FORMATS)
def test_the_server_reads_back_the_published_rules_of_each_format(tmp_path, suite_format):
    folder = Project(write_files(tmp_path, FILES | BESIDE_THE_SPLIT)).suites
    suites = [file.suite for table in folder.tables() for file in folder.of(table)]
    rules = [each for suite in suites for each in suite.rules if suite_format.owns(each.type)]
    assert rules
    for each in rules:
        assert [other for other in FORMATS if other.owns(each.type)] == [suite_format]
        published = read_rule(json.loads(json.dumps(jsonable(each.config))))
        assert each.matches(published, datetime.now(UTC)) and published.severity == each.severity


def test_only_a_koality_suite_cannot_run_on_a_slice(suites):
    assert [suite.name for suite in suites if not suite.sliceable] == ["checks/shop"]
    assert len(suites) == 4
