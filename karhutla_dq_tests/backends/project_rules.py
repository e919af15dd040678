"""Koality's checks and foreign keys get DuckDB's answers. A test module inherits this, as it does `SameAnswers`."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from random import Random
from zoneinfo import ZoneInfo

import duckdb
import pyarrow as pa
import pytest

from karhutla_dq.backends.duckdb import DuckDBSource
from karhutla_dq.backends.source import Dataset
from karhutla_dq.engine.run import run_suite
from karhutla_dq.formats.koality.config import parse_config, suite_of
from karhutla_dq.rules.references import ForeignKey
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.suite import Suite

TEXTS = ["4111", "d", "dddd", "a.c", "abc", "a+", "aa", "a\n", "A", "a ", "\v", "٤", "-", "$", None]
REGEXES = [r"\d{4}", r"^\w+$", "a.c", "^a+$", r"\s", r"[\s-]", r"^[^\d\s]*\z", r"(ab|\$)c?", "[$+]", r"\x41", r"\S$"]
UNLIKE_ELSEWHERE = ["(?i)a", "[[:alpha:]]", r"\pL", r"a\b", "a{,2}"]
# Havana's clocks go back to midnight on this day, so it begins twice.
DAY, ZONE = date(2024, 11, 3), ZoneInfo("America/Havana")


def sales(count=400):
    random = Random(2)
    moments = [datetime(2024, 11, 4, 9) - timedelta(minutes=20 * index) for index in range(count)]
    return pa.table(
        {
            "shop": [random.choice(["a", "A", "a ", None]) for _ in moments],
            "s": random.choices(TEXTS, k=count),
            "n": [random.choice([1, 2, 3, 2**53 + 1, None]) for _ in moments],
            "x": [random.choice([0.0, -0.0, 1.5, 99.25, None]) for _ in moments],
            "price": pa.array([Decimal(random.randint(0, 999)) / 100 for _ in moments], pa.decimal128(6, 2)),
            "day": [moment.date() for moment in moments],
            "written": [str(moment.date()) for moment in moments],
            "local": moments,
            "instant": [moment.replace(tzinfo=UTC) for moment in moments],
        }
    )


SHOPS = pa.table(
    {
        "code": ["a", "a", "b", None],
        "n": pa.array([1, 2, None, 3], pa.int32()),
        "x": [0.0, 1.5, None, 2.0],
        "day": [DAY, DAY - timedelta(1), DAY, DAY],
    }
)


class SameProjectRules:
    @pytest.fixture(scope="class")
    @classmethod
    def both(cls, server):
        """Runs a suite in DuckDB and on the server."""
        tables = {"sales": sales(), "shops": SHOPS}
        with duckdb.connect() as connection:
            connection.execute(f"SET TimeZone = 'UTC'; ATTACH ':memory:' AS {server.catalog}")
            connection.execute(f'CREATE SCHEMA {server.catalog}."{server.schema}"')
            for name, rows in tables.items():
                server.load(name, rows)
                connection.register("given", rows)
                connection.execute(f'CREATE TABLE {server.catalog}."{server.schema}".{name} AS FROM given')
            here = Dataset(DuckDBSource(connection), f'{server.catalog}."{server.schema}".sales', "sales")

            def run(source, suite):
                with source() as opened:
                    there = opened.dataset(opened.require(("sales",)), "sales")
                    return [run_suite(dataset, suite).results for dataset in (here, there)]

            yield run

    @pytest.fixture
    def koality(self, both, server, source):
        def run(checks):
            bundles = [{"name": "all", "defaults": {"table": "sales"}, "checks": checks}]
            config = parse_config({"name": "checks", "check_bundles": bundles}, "checks")
            place = f"{server.catalog}.{server.schema}.{{}}".format
            return both(source, suite_of("checks", [entry.rule(place, DAY, ZONE) for entry in config.entries]))

        return run

    def test_a_koality_regex_keeps_duckdbs_meaning_or_is_an_error(self, koality):
        checks = [
            {"check_type": "RegexMatchCheck", "check_column": "s", "regex_to_match": regex, "upper_threshold": 0}
            for regex in REGEXES + UNLIKE_ELSEWHERE
        ]
        here, there = koality(checks)
        assert_same(here[: len(REGEXES)], there[: len(REGEXES)])
        assert all("no exact counterpart" in str(each.error) for each in there[len(REGEXES) :])

    def test_each_koality_check_gets_the_answer_of_duckdb(self, koality):
        def on(column, operator="="):
            return {"day": {"column": column, "value": str(DAY), "type": "date", "operator": operator}}

        days = {"filters": on("day")}
        shop = {"filters": on("day") | {"shop": {"column": "shop", "value": "a", "type": "identifier"}}}
        match = {"left_table": "sales", "right_table": "shops", "check_column": "shop"}
        checks = [
            ("CountCheck", {"check_column": "*", "filters": on(column, operator)})
            for column in ("day", "written", "local", "instant")
            for operator in ("=", "<=")
        ]
        checks += [
            ("CountCheck", {"check_column": "x", "distinct": True} | days),
            ("NullRatioCheck", {"check_column": "s"} | shop),
            ("ValuesInSetCheck", {"check_column": "s", "value_set": ["a", "A", "4111"]} | days),
            ("ValuesInSetCheck", {"check_column": "n", "value_set": [1, 2**53]} | days),
            ("RollingValuesInSetCheck", {"check_column": "shop", "value_set": ["a"]} | days),
            ("DuplicateCheck", {"check_column": "shop"} | days),
            ("OccurrenceCheck", {"check_column": "s", "max_or_min": "max"} | shop),
            ("AverageCheck", {"check_column": "price"} | shop),
            ("MinCheck", {"check_column": "instant"} | days),
            ("MaxCheck", {"check_column": "n"} | shop),
            ("RelCountChangeCheck", {"check_column": "*", "rolling_days": 3, "filters": on("instant")}),
            ("IqrOutlierCheck", {"check_column": "price", "interval_days": 3, "how": "both", "iqr_factor": 2} | days),
            (
                "MatchRateCheck",
                match | {"join_columns_left": ["shop", "n"], "join_columns_right": ["code", "n"]} | days,
            ),
            ("MatchRateCheck", match | {"join_columns_left": ["s"], "join_columns_right": ["code"]}),
        ]
        assert_same(*koality([{"check_type": kind} | arguments for kind, arguments in checks]))

    def test_a_foreign_key_gets_the_answer_of_duckdb(self, both, server, source):
        keys = [(["shop"], "shops", ["code"]), (["shop", "n"], "shops", ["code", "n"]), (["x"], "shops", ["x"])]
        keys += [(["local"], "shops", ["day"]), (["s"], "sales", ["shop"])]
        checks = [
            ForeignKey(column_list=columns, table=f"{server.catalog}.{server.schema}.{table}", to=to)
            for columns, table, to in keys
        ]
        rules = tuple(Rule(f"r{index}", "key", "critical", check, {}) for index, check in enumerate(checks))
        assert_same(*both(source, Suite("references", rules, "")))


def assert_same(here, there):
    def answer(found):
        return found.success, found.result.get("observed_value"), found.result.get("unexpected_count"), found.error

    assert [each.error for each in here] == [None] * len(here)
    pairs = zip(here, there, strict=True)
    wrong = [(ours.rule.name, answer(ours), answer(theirs)) for ours, theirs in pairs if answer(ours) != answer(theirs)]
    assert not wrong, "\n".join(map(str, wrong))
