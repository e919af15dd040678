"""One behavioural suite for every engine. A test module inherits it, and gives the fixtures `server` and `source`.

A server has `.load(name, rows)`, and `source` is a connection to it that sees what is loaded afterwards.
"""

import json
import re
import runpy
from collections import defaultdict
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import count
from random import Random

import duckdb
import pyarrow as pa
import pytest

import karhutla_dq
from karhutla_dq.engine.run import run_suite
from karhutla_dq.formats.gx.suite import load_suite
from karhutla_dq.rules.result_formats import COUNTS_ONLY
from karhutla_dq_tests.engine.drawing import draw_rule, draw_table
from karhutla_dq_tests.engine.test_conformance import FOLDER, agrees, right_answer
from karhutla_dq_tests.projects import rule, suite
from karhutla_dq_tests.rules.test_allowances import counted_rules

_numbers = count()
# The only rules that an engine may leave unanswered, by the words of their error.
REFUSED = ("keeps no order of rows", "values as text")
_OF_THE_TABLE = ("expect_table", "unexpected_rows", "expect_query", "expect_column_to_exist")


def entries(validation):
    return validation.to_json_dict()["results"]


def error_of(entry):
    return entry["exception_info"]["exception_message"] or ""


def is_refused(entry):
    return not entry["success"] and any(words in error_of(entry) for words in REFUSED)


def named(rules):
    return suite(*(each | {"meta": each.get("meta", {}) | {"name": f"r{index}"}} for index, each in enumerate(rules)))


def reference_cases():
    """Each case's tables in Arrow, its rule with parameters filled in, and its right answer."""
    create_table = runpy.run_path(FOLDER / "load_case.py")["create_table"]
    lines = [line for file in ("cases.jsonl", "user-cases.jsonl") for line in (FOLDER / file).read_text().splitlines()]
    made = {}
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        for case in map(json.loads, lines):
            key = repr([case.get(part) for part in ("setup_sql", "columns", "rows", "extra_tables")])
            if key not in made:
                if "setup_sql" in case:
                    connection.execute(f"DROP TABLE t; {case['setup_sql']}")
                else:
                    create_table(connection, case)
                names = ["t", *case.get("extra_tables", ())]
                made[key] = {name: connection.sql(f"FROM {name}").to_arrow_table() for name in names}
            numbers = dict(case.get("right", {}))
            right = (numbers.pop("success"), numbers) if numbers else right_answer(case)
            (read,) = load_suite(suite(case["expectation"]), case.get("suite_parameters")).rules
            yield case["id"], dict(made[key]), {"type": read.type, "kwargs": dict(read.config["kwargs"])}, right


class Stack:
    """Many small tables as one, so that their rules share queries. Each keeps its rows, by a row_condition."""

    def __init__(self):
        self._parts, self._index = [], {}

    def add(self, rows, expectation):
        key = str(rows.schema), repr(rows.to_pydict())
        if (part := self._index.setdefault(key, len(self._parts))) == len(self._parts):
            renamed = rows.rename_columns([f"{name} {rows[name].type}" for name in rows.column_names])
            self._parts.append(renamed.append_column("part", pa.array([part] * len(rows), pa.int32())))
        arguments = dict(expectation["kwargs"], row_condition=f"part == {part}")
        for key in arguments.keys() & {"column", "column_A", "column_B"}:
            arguments[key] = f"{arguments[key]} {rows[arguments[key]].type}"
        if "column_list" in arguments:
            arguments["column_list"] = [f"{name} {rows[name].type}" for name in arguments["column_list"]]
        return expectation | {"kwargs": arguments}

    @property
    def rows(self):
        return pa.concat_tables(self._parts, promote_options="default")


class SameAnswers:
    random_rules = 600

    @pytest.fixture
    def judge(self, server, source):
        def run(rows, rules, result_format=None):
            server.load(name := f"t{next(_numbers)}", rows)
            with source() as opened:
                dataset = opened.dataset(opened.require((name,)), name)
                return entries(run_suite(dataset, load_suite(named(rules)), result_format=result_format))

        return run

    @pytest.fixture
    def compare(self, judge):
        """Holds the engine to DuckDB's answers, which are in turn held to GX's."""

        def run(rows, rules):
            ours = entries(karhutla_dq.validate(rows, named(rules), result_format=COUNTS_ONLY))
            wrong = [
                (each["type"], each["kwargs"], here["result"], there["result"], error_of(here) or error_of(there))
                for each, here, there in zip(rules, ours, judge(rows, rules, COUNTS_ONLY), strict=True)
                if not is_refused(there)
                and (here["success"] != there["success"] or not agrees(there["result"], here["result"]))
            ]
            assert not wrong, "\n".join(map(str, wrong))

        return run

    @pytest.mark.reference_cases("gx")
    def test_each_reference_case_gets_the_answer_of_gx(self, server, judge):
        stack, groups, loaded = Stack(), defaultdict(list), {}
        for title, tables, expectation, right in reference_cases():
            rows, arguments = tables.pop("t"), expectation["kwargs"]
            for name, other in tables.items():
                server.load(new_name := f"t{next(_numbers)}", other)
                arguments.update({k: v.replace(name, new_name) for k, v in arguments.items() if isinstance(v, str)})
            subjects = [arguments.get(key) for key in ("column", "column_A", "column_B")]
            if (
                expectation["type"].startswith(_OF_THE_TABLE)
                or arguments.get("row_condition")
                or not set(filter(None, subjects)) <= set(rows.column_names)
            ):
                key = str(rows.schema), repr(rows.to_pydict())
                loaded[key] = rows
            else:
                key, expectation = None, stack.add(rows, expectation)
            groups[key].append((title, expectation, right))
        loaded[None] = stack.rows
        wrong, answered = [], 0
        for key, cases in groups.items():
            results = judge(loaded[key], [expectation for _, expectation, _ in cases], COUNTS_ONLY)
            for (title, _, (success, numbers)), entry in zip(cases, results, strict=True):
                answered += not is_refused(entry)
                is_right = success in (None, entry["success"]) and agrees(entry["result"], numbers)
                if not is_refused(entry) and (error_of(entry) or not is_right):
                    wrong.append((title, entry["result"], numbers, error_of(entry)))
        assert not wrong, "\n".join(map(str, wrong))
        assert answered > 580

    def test_random_rules_get_the_answers_of_duckdb(self, compare):
        random = Random(9)
        for rows in (40, 7, 0):
            compare(
                draw_table(random, rows), [draw_rule(random) for _ in range(self.random_rules // (3 if rows else 9))]
            )

    def test_max_unexpected_and_nulls_fail_count_and_list_the_same_rows(self, judge):
        rows, rules, right = counted_rules(2)
        results = judge(rows, rules[:-1])  # the last needs an order of rows
        assert [(each["result"]["unexpected_count"], each["success"]) for each in results] == right[:-1]
        assert all(
            len(each["result"]["partial_unexpected_list"]) == each["result"]["unexpected_count"] for each in results
        )

    def test_text_is_matched_and_ordered_as_in_duckdb(self, compare):
        texts = [
            "a",
            "B",
            "a\n",
            "a\r",
            "a\u2028",
            "a ",
            "😀",
            "\uffff",
            "é",
            "\\",
            "a\\b",
            "a%",
            "a_",
            "${x}",
            "'",
            "",
            "1",
        ]
        regexes = [
            r"^a$",
            r"^a\Z",
            r"^.$",
            r"[^😀]",
            r"\\",
            r"\$\{x\}",
            r"^[\0-a]+1?$",
            r"[\]\[^&-]",
            r"^\w+$",
            "(?i)b",
        ]
        regexes += [r"^(a|B){1,2}", r"[[:alpha:]]", r"\s", r"a\b", r"(?s)a."]
        likes = ["_", "a\\b", "\\", "a\\%", "%'%", "${x}", "A", "a_"]
        rules = [rule("column_values_to_match_regex", column="s", regex=regex) for regex in regexes]
        rules += [rule("column_values_to_match_like_pattern", column="s", like_pattern=like) for like in likes]
        rules += [
            rule("column_values_to_match_like_pattern", column="s", like_pattern=like, escape=escape)
            for like, escape in [("a!%", "!"), ("!a_", "!"), ("a\\\\b", "\\"), ("a%%", "%"), ("a\\b", "!")]
        ]
        rules += [rule("column_values_to_be_in_set", column="s", value_set=[text]) for text in texts]
        rules += [
            rule("column_values_to_be_in_set", column="s", value_set=[*texts[5:], *map(str, range(300))]),
            rule("column_value_lengths_to_equal", column="s", value=1),
            rule("column_values_to_be_unique", column="s"),
            rule("column_pair_values_a_to_be_greater_than_b", column_A="s", column_B='it\'s "${odd}"'),
            rule("column_min_to_be_between", column="s", row_condition='s != ""'),
            rule("column_max_to_be_between", column="s"),
            rule("table_row_count_to_equal", value=1, row_condition='s < "a"'),
        ]
        compare(pa.table({"s": texts, 'it\'s "${odd}"': texts[1:] + texts[:1]}), rules)

    def test_numbers_and_times_are_exact_at_their_edges(self, compare):
        big, nan, inf = 2**63 - 1, float("nan"), float("inf")
        rows = {
            "big": pa.array([big, big, big - 1, -5, None]),
            "real": pa.array([16777216, 1, 1, 0.1, nan], pa.float32()),
            "x": pa.array([0.0, -0.0, nan, inf, None]),
            "same": pa.array([0.1] * 5),
            "d": pa.array(
                map(Decimal, ["0.10", "10000.00", "-0.01", "12345678901234567.89", "3.00"]), pa.decimal128(20, 2)
            ),
            "yes": pa.array([True, False, None, True, True]),
            "day": pa.array([date(2024, 2, 29), date(1500, 1, 1), None, date(2024, 3, 1), date(9999, 12, 31)]),
            "at": pa.array([datetime(2024, 3, 1, 0, 0, 0, micro) for micro in (0, 1, 500000, 1, 9)]),
            "utc": pa.array([datetime(2024, 2, 29, hour, tzinfo=UTC) for hour in (0, 12, 17, 23, 23)]),
            "iso": pa.array(["2024-02-29", "2024-03-01 10:00:00", "2024-03-01T10:00:00.5", None, "1999-01-01"]),
        }
        statistics = ["min", "max", "sum", "mean", "median"]
        rules = [rule(f"column_{name}_to_be_between", column=c) for name in statistics for c in ("big", "real", "d")]
        rules += [rule(f"column_{name}_to_be_between", column=c) for name in ("min", "max") for c in list(rows)[5:9]]
        rules += [rule("column_values_to_match_regex", column=c, regex=r"0$|\.5$|7$|-01$|True") for c in rows]
        rules += [
            rule("column_median_to_be_between", column="at"),
            rule("column_sum_to_be_between", column="x"),
            rule("column_values_to_be_in_set", column="big", value_set=[big - 1, 2**70]),
            rule("column_values_to_be_in_set", column="real", value_set=[0.1]),
            rule("column_values_to_be_in_set", column="x", value_set=list(range(12))),
            rule("column_values_to_be_in_set", column="d", value_set=[0.1, 3, -0.011]),
            rule("column_values_to_be_between", column="d", min_value=0.1, strict_min=True),
            rule("column_values_to_be_between", column="day", max_value="2024-02-29T12:00:00"),
            rule("column_values_to_be_between", column="utc", max_value="2024-02-29T17:00:00"),
            rule("column_values_to_be_between", column="iso", min_value="2024-03-01", parse_strings_as_datetimes=True),
            rule("column_pair_values_a_to_be_greater_than_b", column_A="utc", column_B="day"),
            rule("column_values_to_be_unique", column="x"),
            rule("column_values_to_not_be_null", column="real"),
            rule("column_values_to_not_be_outliers", column="x", method="std", mostly=0.1),
            rule("column_value_z_scores_to_be_less_than", column="same", threshold=0.1, double_sided=True),
            rule("multicolumn_sum_to_equal", column_list=["big", "yes"], sum_total=big + 1),
            rule("multicolumn_sum_to_equal", column_list=["d", "yes"], sum_total=1.1),
            rule("table_row_count_to_equal", value=1, row_condition="big < 0 & big % 3 == 1"),
            rule("table_row_count_to_equal", value=1, row_condition="d / 4 > 0.5"),
        ]
        compare(pa.table(rows), rules)

    def test_offending_values_are_listed(self, judge):
        complete = {"result_format": "COMPLETE"}
        unique, parsed, between, custom = judge(
            pa.table({"n": [1, 2, 2, 9], "s": ["{}", "no", "[]", "{}"]}),
            [
                rule("column_values_to_be_unique", column="n"),
                rule("column_values_to_be_json_parseable", column="s"),
                rule("column_values_to_be_between", column="n", max_value=5),
                rule(
                    "unexpected_rows_expectation", unexpected_rows_query="SELECT * FROM {batch} WHERE n > 5", **complete
                ),
            ],
        )
        lists = [entry["result"]["partial_unexpected_list"] for entry in (unique, parsed, between)]
        assert lists == [[2, 2], ["no"], [9]]
        assert custom["result"]["details"]["unexpected_rows"] == [{"n": 9, "s": "{}"}]

    def test_a_rare_fault_is_listed_beside_common_ones(self, judge):
        rows = pa.table({"n": range(1000), "s": ["a", None] * 499 + ["b", "a"]})
        rules = [rule("column_values_to_be_between", column="n", max_value=most) for most in (9, 996)]
        rules += [rule("column_values_to_be_in_set", column="s", value_set=["a"])]
        rules += [rule("compound_columns_to_be_unique", column_list=["n", "s"])]
        rules += [rule("column_pair_values_to_be_in_set", column_A="n", column_B="s", value_pairs_set=[[0, "a"]])]
        here, there = entries(karhutla_dq.validate(rows, named(rules))), judge(rows, rules)
        assert [entry["result"] for entry in there] == [entry["result"] for entry in here]
        assert there[1]["result"]["partial_unexpected_list"] == [997, 998, 999]

    def test_text_that_engines_read_as_different_times_is_an_error(self, judge):
        bounded = rule(
            "column_values_to_be_between", column="s", min_value="2024-03-01", parse_strings_as_datetimes=True
        )
        (entry,) = judge(pa.table({"s": ["2024-03-01 01:00:00+07"]}), [bounded])
        assert "not in ISO form" in error_of(entry)

    def test_a_rule_with_no_exact_answer_is_an_error_and_the_others_keep_theirs(self, judge):
        def custom(sql):
            return rule("unexpected_rows_expectation", unexpected_rows_query=sql)

        *failed, sound = judge(
            pa.table({"n": [1, 2]}),
            [
                rule("column_values_to_be_increasing", column="n"),
                custom("SELECT nothing FROM {batch}"),
                custom("SELECT * FROM nowhere"),
                custom("DELETE FROM {batch}"),
                custom("SELECT 1 WHERE false) AS a, (SELECT 1"),
                custom("WITH gone AS (DELETE FROM t0 RETURNING *) SELECT * FROM gone WHERE false"),
                rule("column_values_to_be_unique", column="n"),
            ],
            COUNTS_ONLY,
        )
        assert [entry["exception_info"]["code"] for entry in failed] == ["query_failed"] * 6
        assert "keeps no order of rows" in error_of(failed[0]) and re.search("no table .*nowhere", error_of(failed[2]))
        assert sound["success"]
