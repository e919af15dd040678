"""Numbers in fixed point are exact, and rules judge them as they are written."""

import random
import shlex
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from karhutla_dq import DataError, validate
from karhutla_dq.readers.open import open_dataset
from karhutla_dq_tests.projects import run_command, write_files
from karhutla_dq_tests.readers.datasets import contents, saved, types
from karhutla_dq_tests.readers.test_formats import workbook
from karhutla_dq_tests.readers.test_values import column


def judged(path, kind, engine="sql", **arguments):
    rule = {
        "type": f"expect_{kind}",
        "kwargs": arguments if "column_list" in arguments else {"column": "v", **arguments},
    }
    result = validate(path, {"name": "s", "expectations": [rule]}, engine=engine).results[0]
    assert not result.to_json_dict()["exception_info"]["raised_exception"], result.summary
    return result.success


def test_json_numbers_keep_every_digit_and_strings_stay_as_they_are(tmp_path):
    path = saved(
        tmp_path,
        r'[{"s": "1.50 \" 2.5\\", "in": {"a/b": 9.5}, "a/b": 98765432109876.51, "e": 1e2, "t": true},'
        '\n{"a/b": -100.10, "s": "7", "e": 0.5, "n": "1,204.50"}, {"a/b": null, "n": "x 1.0"}]',
        "data.json",
    )
    read = contents(path)
    assert list(map(str, read["a/b"])) == ["98765432109876.51", "-100.10", "None"]
    assert read["s"] == ['1.50 " 2.5\\', "7", None]
    assert types(path)["e"] == "DOUBLE"


def test_an_excel_number_is_its_value_to_15_digits(tmp_path):
    rows = [["v", "w"], [100.1 + 200.2, 1 / 3], [0.00001, 1.0]]
    path = workbook(tmp_path, data=rows)
    assert contents(path) == {"v": [Decimal("300.3"), Decimal("0.00001")], "w": [0.333333333333333, 1]}


@pytest.mark.parametrize(
    ("kind", "arguments", "passes"),
    [
        ("column_values_to_be_between", {"min_value": 0.1, "max_value": 0.7}, True),
        ("column_values_to_be_between", {"min_value": 0.1, "strict_min": True}, False),
        ("column_values_to_be_between", {"min_value": 0.10000000000000002}, False),
        ("column_values_to_be_between", {"min_value": 1e-300, "max_value": 1e37}, True),
        ("column_values_to_be_between", {"min_value": -1e300, "max_value": 0.699}, False),
        ("column_values_to_be_in_set", {"value_set": [0.1, 0.2, 0.7, 1e-300, 1e37]}, True),
        ("column_values_to_be_in_set", {"value_set": [0.1, 0.2, 0.701]}, False),
        ("column_values_to_be_null", {"row_condition": "v == 0.1", "condition_parser": "pandas"}, False),
        ("column_values_to_be_null", {"row_condition": "v * 2 > 1.4", "condition_parser": "pandas"}, True),
        ("column_distinct_values_to_equal_set", {"value_set": [0.1, 0.2, 0.7]}, True),
        ("column_distinct_values_to_contain_set", {"value_set": [0.1, 0.101]}, False),
        ("column_most_common_value_to_be_in_set", {"value_set": [0.1], "ties_okay": True}, True),
        ("column_min_to_be_between", {"min_value": 0.1, "max_value": 0.1}, True),
        ("column_median_to_be_between", {"min_value": 0.2, "max_value": 0.2}, True),
        ("column_mean_to_be_between", {"min_value": 1 / 3, "max_value": 1 / 3}, True),
        ("column_stdev_to_be_between", {"min_value": 0.32, "max_value": 0.33}, True),
        ("column_value_z_scores_to_be_less_than", {"threshold": 1, "double_sided": True}, False),
        (
            "column_quantile_values_to_be_between",
            {"quantile_ranges": {"quantiles": [0], "value_ranges": [[0.1, 0.1]]}},
            True,
        ),
        ("column_values_to_be_of_type", {"type_": "float64"}, True),
        ("column_values_to_be_of_type", {"type_": "int64"}, False),
    ],
)
def test_a_rule_judges_decimals_as_gx_judges_floats(tmp_path, kind, arguments, passes):
    path = column(tmp_path, ["0.10", "0.20", "0.70"])
    assert judged(path, kind, **arguments) is passes
    assert judged(path, kind, "gx", **arguments) is passes


def test_sums_are_exact_where_floats_are_not(tmp_path):
    path = column(tmp_path, ["10.10", "20.20", "-30.30"])
    assert judged(path, "column_sum_to_be_between", min_value=0, max_value=0)
    assert judged(path, "column_mean_to_be_between", min_value=0, max_value=0)
    path = saved(tmp_path, "a,b\n0.1,0.20\n")
    assert judged(path, "multicolumn_sum_to_equal", column_list=["a", "b"], sum_total=0.3)
    assert not judged(path, "multicolumn_sum_to_equal", column_list=["a", "b"], sum_total=0.301)


@pytest.mark.parametrize("values", [["08:30", "21:05"], ["8:30", "21:05"], ["8:30 AM", "9:05 PM"]])
def test_times_of_day_have_bounds(tmp_path, values):
    path = column(tmp_path, values)
    assert judged(path, "column_values_to_be_between", min_value="6:00", max_value="22:00:00")
    assert not judged(path, "column_values_to_be_between", max_value="21:00")
    assert judged(path, "column_max_to_be_between", min_value="21:05")
    assert judged(path, "column_values_to_be_in_set", value_set=values)
    assert not judged(path, "column_values_to_not_be_in_set", value_set=values[:1])
    assert judged(path, "column_values_to_be_of_type", type_="str")
    assert not judged(column(tmp_path, [*values, "late"]), "column_values_to_be_between", min_value="6:00")


def test_every_question_comes_in_one_message_whose_options_read_the_file(tmp_path):
    path = saved(tmp_path, "day;v;share;note\n01/02/45;25.000;5%;NA\n03/02/45;300;7%;b\n")
    with pytest.raises(DataError) as asked:
        contents(path)
    *questions, _, flags, options = str(asked.value).splitlines()
    assert len(questions) == 5
    read = contents(path, **yaml.safe_load(options.partition(":")[2])["read"])
    assert [str(values[0]) for values in read.values()] == ["1945-02-01", "25000", "5", "None"]
    rules = [{"type": "expect_column_values_to_be_unique", "kwargs": {"column": name}} for name in read]
    write_files(tmp_path, {"suite.json": {"name": "s", "expectations": rules}})
    done = run_command("validate", path, "--suite", tmp_path / "suite.json", *shlex.split(flags.partition(":")[2]))
    assert done.returncode == 0, done.stderr


def test_an_option_that_was_given_is_not_advised_again(tmp_path):
    with pytest.raises(DataError, match="--text-columns v") as asked:
        contents(column(tmp_path, ["25.000", "12.5"], ";"), decimal=",")
    assert "--decimal" not in str(asked.value)


def test_long_ids_are_not_rounded_because_another_parquet_file_has_doubles(tmp_path):
    pq.write_table(pa.table({"ref": [1, 2]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"ref": [5.5]}), tmp_path / "2.parquet")
    assert contents(tmp_path) == {"ref": [1, 2, 5.5]}
    pq.write_table(pa.table({"ref": [2**53, 2**53 + 1]}), tmp_path / "1.parquet")
    with pytest.raises(DataError, match="'ref' is BIGINT in some files"):
        contents(tmp_path)


def _swapped(text):
    return text.translate(str.maketrans(",.", ".,"))


SPELLINGS = {
    "plain": lambda number: f"{number:f}",
    "grouped": lambda number: f"{number:,f}",
    "plus": lambda number: f"{number:+f}",
    "brackets": lambda number: f"({-number:,f})" if number < 0 else f"{number:,f}",
    "minus_last": lambda number: f"{-number:f}-" if number < 0 else f"{number:f}",
    "pounds": lambda number: f"{'-' * (number < 0)}£{abs(number):,f}",
    "swiss": lambda number: f"{number:,f}".replace(",", "'"),
    "comma": lambda number: _swapped(f"{number:f}"),
    "euros": lambda number: _swapped(f"{number:,f} €"),
}


def _drawn(draw, digits, scale):
    return [
        Decimal(draw.randrange(-(10**size), 10**size)).scaleb(-scale)
        for size in draw.choices(range(1, digits + 1), k=60)
    ]


def test_every_digit_of_any_spelling_reaches_a_signed_report(tmp_path, monkeypatch):
    monkeypatch.delenv("DAGSTER_HOME", raising=False)
    draw = random.Random(16)
    written = {name: _drawn(draw, 17 + (scale := draw.randint(1, 10)), scale) for name in SPELLINGS}
    lines = [";".join(SPELLINGS[name](numbers[row]) for name, numbers in written.items()) for row in range(60)]
    in_json, in_sheet = _drawn(draw, 24, 6), _drawn(draw, 15, 4)
    files = {
        "spelled.csv": "\n".join([";".join(written), *lines]),
        "records.jsonl": "".join(f'{{"j": {number:f}}}\n' for number in in_json),
        "cents.csv": "amount,rate,fx\n100.10,0.043125,16250.5025\n200.20,0.5,1\n",
        "large.csv": "balance\n98765432109876.51\n",
    }
    sheet = workbook(tmp_path, data=[["x"], *([float(number)] for number in in_sheet)]).name
    tables = {f"warehouse.main.{name.partition('.')[0]}": {"file": name} for name in [*files, sheet]}
    suite = {
        "name": "s",
        "expectations": [{"type": "expect_table_row_count_to_be_between", "kwargs": {"min_value": 1}}],
    }
    reports = {
        "digits": {"sql": "FROM spelled POSITIONAL JOIN records POSITIONAL JOIN book"},
        "figures": {"sql": "SELECT sum(amount) AS total, max(round(balance * rate * fx, 2)) AS most FROM cents, large"},
    }
    write_files(tmp_path, files | {f"suites/{name}.json": suite for name in tables})
    write_files(tmp_path, {"config/tables.yaml": {"tables": tables}, "config/reports.yaml": {"reports": reports}})
    done = run_command("run", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr

    def signed(name):
        [result] = tmp_path.glob(f".karhutla/archive/reports/{name}/*/result.parquet")
        return {
            name: [f"{number:f}" for number in values] for name, values in pq.read_table(result).to_pydict().items()
        }

    expected = written | {"j": in_json, "x": in_sheet}
    assert signed("digits") == {name: [f"{number:f}" for number in numbers] for name, numbers in expected.items()}
    most = Decimal("98765432109876.51") * Decimal("0.043125") * Decimal("16250.5025")
    assert signed("figures") == {"total": ["300.30"], "most": [f"{most:.2f}"]}


@pytest.mark.parametrize(
    "before", ['"net_amount":98765432109876.52', '"fee":{"amount":98765432109876.52}', '"fee":{"rate":1.5}']
)
def test_a_json_amount_is_not_taken_from_a_like_key_with_the_same_double(tmp_path, before):
    (path := tmp_path / "rows.jsonl").write_text(f'{{{before},"amount":98765432109876.51}}\n')
    with open_dataset(path, columns={"amount"}) as dataset:
        assert dataset.source.fetch(f"SELECT amount FROM {dataset.relation}") == [(Decimal("98765432109876.51"),)]
