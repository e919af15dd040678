import json
import re
from datetime import UTC, datetime, timedelta

import duckdb
import pytest
import yaml
from click.testing import CliRunner

from karhutla_dq.cli.main import main
from karhutla_dq.engine.koality.database import with_variables
from karhutla_dq_tests.koality.configs import check, config, day, where
from karhutla_dq_tests.projects import reference_cases, run_command, write_files

ATTACH = "ATTACH 'warehouse.duckdb' AS warehouse;"
ORDERS = "CREATE TABLE orders AS SELECT nullif(i, 0) AS id, 'S' || i % 2 AS shop FROM range(100) r(i)"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DATABASE_SETUP_VARIABLES", raising=False)
    sql(f"{ORDERS}; CREATE SCHEMA sales; CREATE TABLE sales.orders AS FROM orders LIMIT 7")
    return tmp_path


def sql(statement):
    with duckdb.connect("warehouse.duckdb") as connection:
        return connection.execute(statement).fetchall()


def checks(verb, document, *arguments, env=None):
    write_files(".", {"c.yaml": document})
    return CliRunner().invoke(
        main, ["checks", verb, "--config_path", "c.yaml", *arguments], env=env, catch_exceptions=False
    )


def on_orders(*listed, setup=ATTACH, accessor="warehouse", **defaults):
    return config(*listed, setup=setup, accessor=accessor, **{"table": "orders"} | defaults)


def rows(done):
    return json.loads(done.stdout)


def shop(value):
    return where("shop", "=", value, type="identifier")


@pytest.mark.parametrize("case", "ab")
def test_the_reference_checks_give_koalitys_names_values_and_verdicts(case):
    source = reference_cases(f"koality/{case}")
    duckdb.connect("case.duckdb").execute((source / "setup.sql").read_text()).close()
    done = run_command("checks", "run", "--config_path", source / "config.yaml", "--format", "json")
    expected = json.loads((source / "expected.json").read_text())["checks"]
    absent = dict.fromkeys(("COLUMN", "VALUE", "LOWER_THRESHOLD", "UPPER_THRESHOLD"))
    assert rows(done) == [absent | {"RESULT": each["status"]} | each["result"] for each in expected]
    assert done.returncode == 1


def test_every_example_in_the_formats_description_runs():
    source = reference_cases("background/koality.txt")
    text, yesterday = source.read_text(), datetime.now(UTC).date() - timedelta(1)
    dates = ["order_date", "created_at", "date", "BQ_PARTITIONTIME"]
    texts = ["email", "my_column", "unique_id", "product_id", "sku", "order_id", "customer_id", "region"]
    columns = [*(f"DATE '{yesterday}' - i::INTEGER AS {name}" for name in dates), *(f"'x' AS {name}" for name in texts)]
    fixed = "'active' AS status, 'completed' AS order_status, 'toys' AS category, NULL::DATE AS deleted_at"
    columns += [fixed, "1000 AS amount, 1000 AS total_revenue, shop AS shop_code, shop AS shopId"]
    select = f"SELECT {', '.join(columns)}"
    shops = "range(9) r(i), unnest(['SHOP01', 'SHOP001', 'SHOP002']) s(shop)"
    for table in ("orders", "my_table", "products"):
        sql(f"CREATE OR REPLACE TABLE {table} AS {select} FROM {shops}")
    sql("UPDATE orders SET email = 'a@example.com'")
    start = r"^(?:- check_type:|filters:|defaults:|check_bundles:|name: ecommerce_dqm)"
    examples = re.findall(rf"{start}.*\n(?:(?: .*|database_.*|defaults:|check_bundles:|)\n)+", text, re.MULTILINE)
    examples = [yaml.safe_load(each) for each in examples if ": string" not in each]
    assert len(examples) > 18
    for example in examples:
        if isinstance(example, list) or "filters" in example:
            example = on_orders(*(example if isinstance(example, list) else [check("Count") | example]))
        document = on_orders(check("Count", table="orders")) | example
        done = checks("run", document, "--format", "json", "-o", "log_path=failed.log")
        assert done.exit_code < 2, (example, done.stderr)
        assert not [row for row in rows(done) if row["RESULT"] == "ERROR" or row["VALUE"] is None], done.stderr
    whole = on_orders() | yaml.safe_load(text[text.index("name: ecommerce_dqm") : text.index("CLI Overwrites")])
    overwrites = set(re.findall(r"-o ((?:defaults\.|check_bundles\.|partition_date)\S+)", text))
    whole["defaults"]["filters"] |= {"amount": {"column": "amount", "value": 1}}
    whole["defaults"]["filters"]["shop_id"] = {"column": "shop_code", "value": "SHOP01", "type": "identifier"}
    before = checks("print", whole).stdout
    for overwrite in overwrites:
        done = checks("print", whole, "-o", overwrite.replace('"', ""))
        assert done.exit_code == 0 and done.stdout != before, overwrite


@pytest.mark.parametrize(
    ("written", "status"),
    [
        (check("Count", lower_threshold=100), 0),
        (check("Count", lower_threshold=101), 1),
        (check("Min", "nothing"), 1),
        (check("Count", lower_threshold=101, monitor_only=True), 0),
        (check("Count", filters=shop("S9"), monitor_only=True), 0),
        (check("Count", lower_treshold=1), 2),
    ],
)
def test_the_exit_status(written, status):
    assert checks("run", on_orders(written)).exit_code == status


@pytest.mark.parametrize("use", ["", "USE warehouse;"])
def test_tables_are_found_through_the_accessor_and_never_written(use):
    names = ("orders", "sales.orders", "warehouse.orders", "warehouse.sales.orders")
    listed = [check("Count", filters=where("shop", "IN", ["S1"])), *(check("Count", table=name) for name in names)]
    done = checks("run", on_orders(*listed, setup=ATTACH + use), "--format", "json")
    assert [row["VALUE"] for row in rows(done)] == [50, 100, 7, 100, 7]
    assert sql("SELECT count(*), count(shop) FROM orders") == [(100, 100)]


@pytest.mark.parametrize(
    "setup", [f"{ATTACH} USE warehouse.sales", f"{ATTACH} USE warehouse; CREATE TEMP VIEW orders AS FROM sales.orders"]
)
def test_every_query_sees_the_session_that_the_setup_left(setup):
    done = checks(
        "run",
        on_orders(check("Max", "id"), check("Occurrence", "shop", max_or_min="max"), setup=setup, accessor=""),
        "--format",
        "json",
    )
    assert [row["VALUE"] for row in rows(done)] == [6, 4]


def test_results_are_appended_and_failures_logged(folder):
    listed = [check("NullRatio", "id", upper_threshold=0, extra_info="Ask the shop's team.", date_info="a Sunday")]
    listed += [check("Count", filters=shop(each)) for each in ("S9", "S8")]
    document = on_orders(*listed, result_table="dqm", log_path="logs/failed.log")
    for _ in range(2):
        assert len(rows(checks("run", document, "--format", "json"))) == 3
    today = datetime.now(UTC).date()
    assert sql("SELECT * EXCLUDE INSERT_TIMESTAMP FROM dqm") == 2 * [
        (today, "data_exists", "orders", "shop=S8, shop=S9", None, None, None, None, "FAIL"),
        (today, "id_null_ratio", "orders", "ALL", "id", "0.01", float("-inf"), 0, "FAIL"),
    ]
    assert (folder / "logs/failed.log").read_text().splitlines() == [
        f"ALL: Metric id_null_ratio failed on {today} (a Sunday) for orders. Value 0.0100 is not between -inf and 0.0."
        " Ask the shop's team.",
        f"No data in orders on {today} for: shop=S8, shop=S9",
    ]
    passing = on_orders(check("Count"), filters=shop("S1"), identifier_format="column_name", result_table="dqm")
    assert checks("run", passing, "-o", "log_path=none.log").exit_code == 0
    assert sql("SELECT SHOP, VALUE FROM dqm WHERE IDENTIFIER IS NULL") == [("S1", "50.0")]
    assert not (folder / "none.log").exists()


@pytest.mark.parametrize(
    "output", ["result_table=ORDERS", "result_table=sales.orders", "log_path=warehouse.duckdb", "log_path=c.yaml"]
)
def test_an_output_may_not_be_a_source(output):
    done = checks("run", on_orders(check("Count", table="main.orders", upper_threshold=0)), "-o", output)
    assert (done.exit_code, done.stdout) == (2, "") and "choose another" in done.stderr
    assert sql("SELECT count(*) FROM orders UNION ALL SELECT count(*) FROM sales.orders") == [(100,), (7,)]


def test_the_log_may_not_replace_a_file_of_records(folder):
    (folder / "events.jsonl").write_text(records := '{"id": 1}\n')
    document = on_orders(
        check("Count", upper_threshold=0), setup="CREATE VIEW orders AS FROM 'events.jsonl'", accessor=""
    )
    done = checks("run", document, "-o", "log_path=events.jsonl")
    assert (done.exit_code, (folder / "events.jsonl").read_text()) == (2, records) and "choose another" in done.stderr


def test_results_that_cannot_be_kept_are_printed_and_the_user_is_told():
    document = on_orders(check("Count"), setup=ATTACH.replace(";", " (READ_ONLY);"), result_table="dqm")
    done = checks("run", document, "--format", "json")
    assert (done.exit_code, len(rows(done))) == (2, 1) and "Attach a writable database" in done.stderr
    done = checks("run", on_orders(check("Count"), setup=ORDERS, accessor="", result_table="dqm"))
    assert done.exit_code == 0 and "is not kept" in done.stderr


def test_variables_come_from_the_option_then_the_environment():
    document = on_orders(check("Count"), setup="ATTACH '${FILE}.duckdb' AS ${NAME}; -- ${UNUSED}")
    env = {"DATABASE_SETUP_VARIABLES": "FILE=other, NAME=warehouse,"}
    assert checks("run", document, "-dsv", "FILE=warehouse", env=env).exit_code == 0
    printed = yaml.safe_load(checks("print", document, env=env).stdout)
    assert printed["database_setup"].startswith("ATTACH 'other.duckdb' AS warehouse;")
    done = checks("run", document, "-dsv", "FILE=x")
    assert done.exit_code == 2 and "-dsv NAME=VALUE" in done.stderr
    assert checks("validate", document).exit_code == 0
    assert with_variables("""SELECT 'it''s ${A}' AS "${A}" """, {"A": "'\""}) == """SELECT 'it''s ''"' AS "'\"\"" """


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ("SET extension_directory = '.'; LOAD bigquery", "extension that is not installed"),
        ("SET extension_directory = '.'; ATTACH 'project=p' AS bq (TYPE bigquery)", "extension that is not installed"),
        ("SET extension_directory = '.'; INSTALL bigquery FROM './nowhere'", "extension that is not installed"),
        ("ATACH 'password=hunter2'", "database_setup failed"),
        ("ATTACH 'warehouse.duckdb' AS warehous", "Did you mean 'warehous'"),
    ],
)
def test_a_setup_that_fails_gets_one_clear_message(setup, cause):
    done = checks("run", on_orders(check("Count"), setup=setup))
    assert done.exit_code == 2 and cause in done.stderr and done.stderr.count("\n") == 1


def test_what_print_gives_runs_with_the_same_results():
    match = check("MatchRate", "id", left_table="orders", right_table="sales.orders", join_columns=["id"])
    listed = [check("Count", filters=where("id", "=", None)), match | {"filters_left": where("id", "IN", [1, 50])}]
    document = on_orders(*listed, filters={"s": shop("S1")["f"]}, lower_threshold=1)
    expected = rows(checks("run", document, "-o", "s=S0", "--format", "json"))
    for form in ("yaml", "json"):
        printed = checks("print", document, "-o", "s=S0", "--format", form, "--indent", "4").stdout
        assert yaml.safe_load(printed)["check_bundles"][0]["checks"][0]["filters"]["s"]["value"] == "S0"
        assert rows(checks("run", printed, "--format", "json")) == expected
    assert "MatchRateCheck(" in checks("print", document, "--format", "model").stdout


def test_validate_reads_no_data_and_refuses_a_regex_that_could_not_run(folder):
    document = on_orders(check("Count", filters=day()), setup="ATTACH 'new.duckdb'")
    assert checks("validate", document).stdout == "c.yaml is valid: 1 check.\n"
    assert not (folder / "new.duckdb").exists()
    done = checks("validate", on_orders(check("RegexMatch", "shop", regex_to_match="(?=a)")))
    assert done.exit_code == 2 and "check_bundles.b.0: regex_to_match" in done.stderr


def test_verbose_shows_the_queries_apart_from_the_results():
    done = checks("run", on_orders(check("Min", "id")), "-v", "--format", "json")
    assert 'min("id")' in done.stderr and rows(done)[0]["VALUE"] == 1
