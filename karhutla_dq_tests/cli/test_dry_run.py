import json

from karhutla_dq.client.client import Client
from karhutla_dq.client.reports import gate
from karhutla_dq_tests.projects import rule, run_command, suite, write_files


def at_most(limit):
    return suite(rule("column_values_to_be_between", column="n", max_value=limit))


def test_a_dry_run_gives_the_verdict_and_neither_opens_nor_closes_the_gate(warehouse):
    reports = {"reports": {"r": {"sql": "FROM t"}}}
    served = warehouse({"suites/warehouse.main.t.json": at_most(9), "config/reports.yaml": reports})
    served.connect("loader").execute("CREATE TABLE t AS FROM range(5) AS r(n)")
    reporter = served.connect("reporter")
    with Client(served.root) as client:
        tried = client.validate("t", dry_run=True)
        assert tried.passed and not tried.published
        assert json.loads(json.dumps(tried.to_json_dict()))["meta"]["validation_ids"] == []
        assert [problem.reason for problem in gate(reporter, "r").problems] == ["not_validated"]
        assert not (served.root / ".karhutla/metrics").exists()
        assert client.validate("t").passed

    write_files(served.root, {"branch.json": at_most(2)})
    done = run_command("validate", "t", "--suite", "branch.json", "--dry-run", cwd=served.root)
    assert done.returncode == 1 and "2 of 5 rows" in done.stdout and "nothing was published" in done.stdout
    assert gate(reporter, "r").open
