import csv
import io
import json
from decimal import Decimal

import pytest
from click.testing import CliRunner

from karhutla_dq.cli.main import main


@pytest.fixture(scope="module")
def sql(module_warehouse):
    root = module_warehouse({}).root
    return lambda *arguments, **more: CliRunner().invoke(main, ["sql", *arguments, f"--project={root}"], **more)


def test_the_default_user_reads_and_cannot_write(sql):
    refused = sql("CREATE TABLE t AS SELECT 1 AS n")
    assert refused.exit_code == 2
    assert refused.stderr.startswith("Error: PERMISSION_DENIED: ")
    assert sql("CREATE TABLE t AS SELECT 1 AS n", "--as", "loader").exit_code == 0
    assert sql("-", input="\ufeffSELECT n AS total, NULL::TEXT AS note FROM t").stdout == (
        "total  note\n-----  ----\n    1  NULL\n"
    )


def test_csv_text_never_becomes_a_formula(sql):
    done = sql("""SELECT '=1+1' AS "@a", ' +1' AS b, '-x'::ENUM('-x') AS c, -5 AS d, 'x,"y' AS e""", "--format=csv")
    assert list(csv.reader(io.StringIO(done.stdout))) == [
        ["'@a", "b", "c", "d", "e"],
        ["'=1+1", "' +1", "'-x", "-5", 'x,"y'],
    ]


def test_json_is_valid_and_loses_nothing(sql):
    query = """SELECT 12345678901234567890.12 AS n, 'nan'::DOUBLE AS n,
               TIMESTAMP_NS '2024-01-31 00:00:00.000000001' AS t,
               {'a': [true, NULL]} AS nested, INTERVAL 90 SECONDS AS wait"""
    assert json.loads(sql(query, "--format=json").stdout, parse_float=Decimal) == [
        {
            "n": Decimal("12345678901234567890.12"),
            "n_": "nan",
            "t": "2024-01-31 00:00:00.000000001",
            "nested": {"a": [True, None]},
            "wait": "P0M0DT90S",
        }
    ]
    assert json.loads(sql("SELECT 1 WHERE false", "--format=json").stdout) == []


def test_a_table_cannot_command_the_terminal(sql):
    assert sql("SELECT chr(27) || '[2J' AS text").stdout.splitlines()[-1] == r"\x1b[2J"


def test_a_table_says_when_it_shows_only_the_first_rows(sql):
    done = sql("FROM range(1000000000000)")
    assert len(done.stdout.splitlines()) == 1002
    assert "first 1,000 rows" in done.stderr
