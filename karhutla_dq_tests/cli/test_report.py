from karhutla_dq_tests.projects import rule, run_command, suite

COUNT = {"check_type": "CountCheck", "table": "t", "check_column": "*", "lower_threshold": 1}
DAY = {"filters": {"day": {"column": "day", "value": "yesterday", "type": "date"}}}


def test_verify_says_what_each_rule_was_about(warehouse):
    served = warehouse(
        {
            "suites/warehouse.main.t.json": suite(
                rule("column_values_to_not_be_null", {"name": "dated", "severity": "warning"}, column="day")
            ),
            "config/checks/c.yaml": {"name": "c", "defaults": DAY, "check_bundles": [{"name": "b", "checks": [COUNT]}]},
            "config/reports.yaml": {"reports": {"r": {"sql": "FROM t"}}},
        }
    )
    served.connect("loader").execute("CREATE TABLE t AS SELECT current_date + i::INT AS day FROM range(-3, 3) AS r(i)")
    for line in ("validate t", "report run r", "report fetch r --into signed", "report verify signed"):
        done = run_command(*line.split(), cwd=served.root)
        assert done.returncode == 0, done
    assert "dated: a warning rule, expect_column_values_to_not_be_null on day. All 6 rows pass." in done.stdout
    assert "where day = yesterday" in done.stdout and "count from when it was verified" in done.stdout
