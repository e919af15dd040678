import re
from random import Random

import duckdb
import pyarrow as pa
import pytest

import karhutla_dq
from karhutla_dq.engine import plan
from karhutla_dq.engine.fast import bitstreams, streaming
from karhutla_dq.rules.search import Search
from karhutla_dq.rules.table import Column
from karhutla_dq.rules.types.text import searched
from karhutla_dq.sql.nodes import Name
from karhutla_dq_tests.projects import rule, suite
from karhutla_dq_tests.rules.test_regex import ALPHABET, draw_pattern

COLUMN = Column.of("v", "VARCHAR", Name("v"))


def by_python(patterns, match_on, texts):
    combine = all if match_on == "all" else any
    return sum(
        combine(re.search(pattern, text) for pattern in patterns) != (match_on == "none")
        for text in texts
        if text is not None
    )


@pytest.mark.parametrize("alphabet", [ALPHABET, "abK1-. \n", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaab", "éééééééééé😀a"])
def test_bitstreams_find_what_python_finds(monkeypatch, alphabet):
    monkeypatch.setattr(bitstreams, "_MOST_WORK", 10**9)
    random, tried = Random(alphabet), 0
    for _ in range(300):
        lengths = random.choices([0, 1, 1, 2, 3, 4, 6], k=random.choice([1, 3, 40]))
        texts = [None if random.random() < 0.1 else "".join(random.choices(alphabet, k=k)) for k in lengths]
        flags, match_on = random.choice(["", "", "(?i)", "(?s)", "(?a)"]), random.choice(["any", "all", "none"])
        patterns = tuple(flags + draw_pattern(random) for _ in range(random.choice([1, 1, 2])))
        if isinstance(search := searched(COLUMN, patterns, match_on), Search):
            tried += 1
            column = pa.array(["cut off", *texts, "é"], pa.string()).slice(1, len(texts))
            failed = []
            found = bitstreams.count_matches(search, column, failed, 5)
            assert found == by_python(patterns, match_on, texts), (patterns, texts)
            assert failed == [text for text in texts if text and not by_python(patterns, match_on, [text])][:5]
    assert tried > 100


@pytest.mark.parametrize("pattern", ["^a*$", "^a+b", "ba*b", "^[aé]+$", "^(aa)*$", "b", "^a{64}$", "^.{63,65}$"])
def test_a_run_is_followed_across_words_and_never_into_the_next_text(monkeypatch, pattern):
    monkeypatch.setattr(bitstreams, "_MOST_WORK", 10**9)
    random = Random(pattern)
    for _ in range(30):
        runs = [random.choice("aaé") * random.choice([1, 62, 63, 64, 65, 128, 300]) for _ in range(8)]
        texts = [random.choice(["", "", "b"]) + run + random.choice(["", "", "b"]) for run in runs]
        found = bitstreams.count_matches(searched(COLUMN, (pattern,), "any"), pa.array(texts), [], 0)
        assert found == by_python([pattern], "any", texts)


@pytest.mark.parametrize(
    ("text", "setting", "on_bits"),
    [
        ("'n' || range", "", True),
        ("'n' || range || CASE WHEN range > 1000 THEN repeat('0', 1000) ELSE '' END", "", False),
        ("'n' || range", "SET arrow_large_buffer_size = true", False),
    ],
)
def test_a_large_table_gives_the_same_count_whichever_way_it_is_matched(monkeypatch, text, setting, on_bits):
    counted = []

    def watched(*arguments):
        counted.append(bitstreams.count_matches(*arguments))
        return counted[-1]

    monkeypatch.setattr(streaming, "count_matches", watched)
    monkeypatch.setattr(plan, "MEDIUM", 0)
    monkeypatch.setattr(plan, "LARGE", 0)
    connection = duckdb.connect()
    values = f"CASE range % 100 WHEN 0 THEN NULL WHEN 1 THEN 'x' || range ELSE {text} END"
    connection.execute(f"{setting}; CREATE TABLE t AS SELECT {values} AS v, range AS n FROM range(10000)")
    matching = {"column": "v", "regex": r"^n\d+$"}
    rules = suite(
        rule("column_values_to_match_regex", **matching),
        rule("column_values_to_match_regex", **matching, row_condition="n < 1000", condition_parser="pandas"),
        rule("column_values_to_not_match_regex", **matching),
    )
    results = karhutla_dq.validate(connection, rules).results
    assert [each.result["unexpected_count"] for each in results] == [100, 10, 9800]
    assert bool(counted) == on_bits


@pytest.mark.parametrize("distinct", [7, 10**6])
@pytest.mark.parametrize("every", [3, 47, 1500])
def test_a_large_table_shows_the_same_examples_as_a_small_one(monkeypatch, distinct, every):
    connection = duckdb.connect()
    odd = "CASE range % 3 WHEN 0 THEN '' WHEN 1 THEN 'é''' || range END"
    usual = f"'n' || range % {distinct}"
    value = f"CASE WHEN range % {every} = 2 THEN 'x' || range WHEN range % 997 = 0 THEN {odd} ELSE {usual} END"
    connection.execute(f"CREATE TABLE t AS SELECT {value} AS v FROM range(10000)")
    rules = suite(
        rule("column_values_to_match_regex", column="v", regex=r"^n\d+$"),
        rule("column_values_to_not_match_regex_list", column="v", regex_list=["^[^n]", "^$"]),
        rule("column_values_to_be_in_set", column="v", value_set=[f"n{number}" for number in range(7)]),
    )
    small = [each.result for each in karhutla_dq.validate(connection, rules).results]
    monkeypatch.setattr(plan, "MEDIUM", 0)
    monkeypatch.setattr(plan, "LARGE", 0)
    assert [each.result for each in karhutla_dq.validate(connection, rules).results] == small
    assert all(len(result["partial_unexpected_list"]) > 10 for result in small)
