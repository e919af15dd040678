"""Random tables and rules, from a seed."""

from datetime import datetime, timedelta

import pyarrow as pa

from karhutla_dq_tests.projects import rule

START = datetime(2024, 2, 27)
WORDS = ["", "a", "A", "ab", "a b", "it's", "é", "٣٤", "42", "4.5", "a\n", "{}", "[1]", "2024-02-30", "2024-02-29"]
REGEXES = [r"^\d+$", r"\w", r"^a$", r"(?i)^[a-i]", r"a(?=b)", r"^\S*$", r"(a|4)\b", r"^.{2,3}$", r"[^\W\d]", "'"]
POOLS = {
    "i": (pa.int64(), list(range(-2, 7))),
    "j": (pa.int32(), [0, 1, 2, 3]),
    "x": (pa.float64(), [-1.5, -0.0, 0.0, 0.1, 0.2, 0.3, 1.0, 2.0, 2.5, 100.25, float("nan")]),
    "y": (pa.float64(), [0.0, 0.5, 1.0, 2.0, 3.0]),
    "s": (pa.string(), WORDS),
    "g": (pa.string(), ["a", "b", "ab"]),
    "t": (pa.timestamp("us"), [START + timedelta(hours=12 * step) for step in range(6)]),
}
NUMERIC = ["i", "j", "x", "y"]
CONDITIONS = [
    'g == "a"',
    'g != "a"',
    "j > 0 & y < 3",
    '~(j == 1) | g in ["b", "ab"]',
    "x.notnull()",
    "0 < i <= 4",
    "i % 2 == 1",
    "j + y > 2",
    {"type": "comparison", "column": {"name": "j"}, "operator": "NOT_IN", "parameter": [0, 3]},
    {"type": "nullity", "column": {"name": "s"}, "is_null": False},
    {"type": "column_comparison", "column": {"name": "j"}, "operator": "!=", "other_column": {"name": "y"}},
]


def draw_table(random, rows):
    def cells(pool):
        share, pool = random.choice([0, 0, 0.2, 0.6]), random.sample(pool, random.randint(1, len(pool)))
        return [None if random.random() < share else random.choice(pool) for _ in range(rows)]

    return pa.table({name: pa.array(cells(pool), kind) for name, (kind, pool) in POOLS.items()})


def draw_rule(random):
    pick = random.choice
    number, text, any_column = pick(NUMERIC), pick("sg"), pick([*NUMERIC, "s", "g"])
    low, high = sorted(pick([-1, 0, 0.3, 1, 2, 2.5, 3, 6, 50]) for _ in range(2))
    bounds = pick([{"min_value": low}, {"max_value": high}, {"min_value": low, "max_value": high}])
    bounds |= {"strict_min": pick([True, False]), "strict_max": pick([True, False])}
    members = [value for value in random.sample(POOLS[any_column][1], 3) if value == value]
    in_set = {"column": any_column, "value_set": members}
    pair = dict(zip(("column_A", "column_B"), random.sample(NUMERIC, 2), strict=True))
    pair["ignore_row_if"] = pick(["both_values_are_missing", "either_value_is_missing", "neither"])
    several = {"column_list": random.sample(NUMERIC, pick([2, 3]))}
    several["ignore_row_if"] = pick(["all_values_are_missing", "any_value_is_missing", "never"])
    regexes = {"column": text, "regex_list": random.sample(REGEXES, 2)}
    by_row = {
        "column_values_to_be_null": {"column": pick(list(POOLS))},
        "column_values_to_not_be_null": {"column": pick(list(POOLS))},
        "column_values_to_be_between": pick(
            [{"column": number, **bounds}, {"column": "t", "min_value": "2024-02-28T12:00:00", "strict_min": True}]
        ),
        "column_values_to_be_in_set": in_set,
        "column_values_to_not_be_in_set": in_set,
        "column_values_to_be_unique": {"column": pick(list(POOLS))},
        "column_values_to_be_increasing": {"column": number, "strictly": pick([True, False])},
        "column_values_to_be_decreasing": {"column": number, "strictly": pick([True, False])},
        "column_value_lengths_to_be_between": {"column": text, "min_value": 1, "max_value": pick([1, 2, 3])},
        "column_value_lengths_to_equal": {"column": text, "value": pick([0, 1, 2])},
        "column_values_to_match_regex": {"column": text, "regex": pick(REGEXES)},
        "column_values_to_not_match_regex": {"column": text, "regex": pick(REGEXES)},
        "column_values_to_match_regex_list": {**regexes, "match_on": pick(["any", "all"])},
        "column_values_to_not_match_regex_list": regexes,
        "column_values_to_match_strftime_format": {"column": text, "strftime_format": "%Y-%m-%d"},
        "column_values_to_be_json_parseable": {"column": text},
        "column_values_to_be_dateutil_parseable": {"column": text},
        "column_value_z_scores_to_be_less_than": {
            "column": number,
            "threshold": 1,
            "double_sided": pick([True, False]),
        },
        "column_values_to_not_be_outliers": {"column": number, "method": pick(["iqr", "std"]), "multiplier": 1},
        "column_pair_values_to_be_equal": pair,
        "column_pair_values_a_to_be_greater_than_b": {**pair, "or_equal": pick([True, False])},
        "column_pair_values_to_be_in_set": {**pair, "value_pairs_set": [[0, 0], [1, 2], [2, None], [1, 1]]},
        "compound_columns_to_be_unique": several,
        "multicolumn_sum_to_equal": {**several, "sum_total": pick([2, 3])},
        "multicolumn_values_to_be_equal": several,
        "select_column_values_to_be_unique_within_record": several,
    }
    statistics = ["min", "max", "sum", "mean", "median", "stdev", "unique_value_count", "proportion_of_unique_values"]
    whole = {f"column_{name}_to_be_between": {"column": number, **bounds} for name in statistics} | {
        "column_proportion_of_non_null_values_to_be_between": {"column": any_column, "min_value": 0.5},
        "column_quantile_values_to_be_between": {
            "column": number,
            "quantile_ranges": {
                "quantiles": [0, 0.3, 0.5, 1],
                "value_ranges": [[None, 2], [0, 3], [low, high], [0, None]],
            },
            "allow_relative_error": pick([False, "linear", "lower", "higher", "midpoint"]),
        },
        "column_most_common_value_to_be_in_set": {**in_set, "ties_okay": pick([True, False])},
        "column_distinct_values_to_be_in_set": in_set,
        "column_distinct_values_to_contain_set": in_set,
        "column_distinct_values_to_equal_set": in_set,
        "column_kl_divergence_to_be_less_than": {"threshold": 0.5, "tail_weight_holdout": pick([0, 0.1])}
        | pick(
            [
                {"column": "g", "partition_object": {"values": ["a", "b"], "weights": [0.25, 0.75]}},
                {"column": "y", "partition_object": {"bins": [0.5, 1, 2], "weights": [0.5, 0.5]}},
            ]
        ),
        "table_row_count_to_be_between": {"min_value": 3, "max_value": 9},
        "table_row_count_to_equal": {"value": 4},
    }
    kind = pick([*by_row, *whole])
    arguments = by_row[kind] | {"mostly": pick([1, 1, 0.9, 0.5])} if kind in by_row else dict(whole[kind])
    if "unique_value_count" in kind:  # GX cuts a count's bounds to whole numbers
        arguments |= {key: int(arguments[key]) for key in ("min_value", "max_value") if key in arguments}
    if random.random() < 0.3:
        arguments["row_condition"] = pick(CONDITIONS)
    return rule(kind, **arguments)
