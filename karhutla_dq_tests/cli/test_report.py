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


def test_verify_states_the_environment_and_what_the_issuer_could_not_see(warehouse):
    table, read = "warehouse.main.t", {"warehouse": ["read"]}
    roles = {
        "loader": {"catalogs": {"warehouse": ["read", "write"]}},
        "dq_runner": {"catalogs": read},
        "reporter": {"catalogs": read, "row_filters": {table: "n < 2"}},
    }
    users = {"loader": "loader", "verifier": "dq_runner", "reporter": "reporter"}
    subjects = [{"match": {"user": user}, "roles": [role]} for user, role in users.items()]
    served = warehouse(
        {
            f"suites/{table}.json": suite(rule("column_values_to_not_be_null", column="n")),
            "config/project.yaml": {"environment": "uat"},
            "config/policy.yaml": {"roles": roles, "subjects": subjects},
            "config/classification.yaml": {"tags": {"id": {"mask": "redact"}}, "columns": {f"{table}.nik": "id"}},
            "config/reports.yaml": {"reports": {"r": {"sql": "FROM t", "allow_row_filters": True}}},
        }
    )
    served.connect("loader").execute("CREATE TABLE t AS SELECT n, 'x' || n AS nik FROM range(5) AS r(n)")
    for line in ("validate t", "report run r", "report fetch r --into signed", "report verify signed"):
        done = run_command(*line.split(), cwd=served.root)
        assert done.returncode == 0, done
    assert done.stdout.splitlines()[0].endswith(", environment uat")
    assert f"Masked: {table}.nik, tagged id, by redact." in done.stdout
    assert f"Filtered: the issuer saw only the rows of {table} where (n < 2)." in done.stdout
    assert "Ad-hoc create by local:loader" in done.stdout
