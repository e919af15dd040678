"""A file's own count and totals must match what is loaded from it."""

import random
from decimal import Decimal

import pytest
from pydantic import ValidationError

from karhutla_dq import ConfigError, DataError
from karhutla_dq.client.daily import load_periods
from karhutla_dq.client.loading import table_state
from karhutla_dq.project.tables import TableConfig
from karhutla_dq.protocol.origins import DescribeLoads
from karhutla_dq.readers.open import open_for_load
from karhutla_dq_tests.cli.test_lint import lint
from karhutla_dq_tests.client.test_loading import TABLE, load
from karhutla_dq_tests.readers.datasets import saved
from karhutla_dq_tests.readers.test_formats import workbook

TRAILER = {"rows": 2, "sums": {"balance": 3}}
ROWS = "id,name,branch,balance\n1,Ana,x,100.10\n2,Li,y,200.20\n3,Bo,z,\n"


def tied(path, trailer=TRAILER, **read):
    """The number of rows loaded, and what was matched."""
    with open_for_load(path, TableConfig(file="f", trailer=trailer, read=read)) as dataset:
        return dataset.source.fetch(f"SELECT count(*) FROM {dataset.relation}")[0][0], dataset.tied_out


@pytest.mark.parametrize("line", ["T,3,300.30", "9,0000003,+000300.3,,,END\n\n", '\nTRAILER,3,"300.300",\r\n'])
def test_a_trailer_of_any_width_is_matched_and_left_out(tmp_path, line):
    assert tied(saved(tmp_path, ROWS + line)) == (3, ("row count", "sum of balance"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ROWS, "not the trailer"),
        (ROWS + "T,3", "not the trailer"),
        (ROWS[: ROWS.index("\n")], "not the trailer"),
        (ROWS + "T,4,300.30", "row count is not that in field 2"),
        (ROWS + "T,3,300.31", "sum of balance is not that in field 3"),
        (ROWS + "T,3,-300.30", "sum of balance is not"),
        (ROWS + "T,3,30030", "sum of balance is not"),
        (ROWS.replace("z,", "z,oops") + "T,3,300.30", "is no number"),
    ],
)
def test_a_missing_or_unequal_trailer_fails_with_no_value_in_its_message(tmp_path, text, cause):
    with pytest.raises(DataError, match=cause) as refused:
        tied(saved(tmp_path, text))
    assert refused.value.public == str(refused.value)
    assert not any(value in str(refused.value) for value in ("300", "100", "Bo", "oops"))


def test_a_last_row_whose_number_happens_to_be_the_count_is_no_trailer(tmp_path):
    with pytest.raises(DataError, match="not the trailer"):
        tied(saved(tmp_path, "n,name\n0,Ana\n1,Li\n2,Bo\n"), {"rows": 1})


def test_each_file_is_tied_out_on_its_own(tmp_path):
    saved(tmp_path, ROWS + "T,3,300.30", "1.csv")
    saved(tmp_path, "id,name,branch,balance\nT,0,0.00\n", "2.csv")
    saved(tmp_path, ROWS + "T,3,300.30", "3.csv")
    assert tied(tmp_path)[0] == 6
    saved(tmp_path, ROWS + "T,2,300.30", "1.csv")
    saved(tmp_path, ROWS + "T,4,300.30", "3.csv")
    with pytest.raises(DataError, match="1.csv was not loaded"):
        tied(tmp_path)


def test_a_trailer_is_read_as_its_file_writes_numbers(tmp_path):
    assert tied(saved(tmp_path, "id;x;balance\n1;a;-1.200,50\n2;b;0,25\nT;2;1.200,25-\n"), decimal=",")[0] == 2
    assert tied(workbook(tmp_path, data=[["id", "x", "balance"], [1, "a", 0.1], [2, "b", 0.2], ["T", 2, 0.3]]))[0] == 2
    assert tied(saved(tmp_path, ROWS + "Source: ledger\nT,3,300.30"), skip_footer=2)[0] == 3
    with pytest.raises(ConfigError, match="no such column"):
        tied(saved(tmp_path, ROWS + "T,3,300.30"), {"sums": {"balanse": 3}})
    with pytest.raises(ConfigError, match="CSV file or a sheet"):
        tied(saved(tmp_path, '[{"balance": 1}]', "a.json"))


def test_totals_match_to_the_last_digit(tmp_path):
    chance = random.Random(7)
    for scale in (0, 2, 4):
        amounts = [Decimal(chance.randrange(-(10**15), 10**16)).scaleb(-scale) for _ in range(400)]
        rows = "id,balance\n" + "".join(f"{n},{amount:f}\n" for n, amount in enumerate(amounts))
        assert tied(saved(tmp_path, f"{rows}T,400,{sum(amounts):f}\n"))[0] == 400
        with pytest.raises(DataError, match="sum of balance is not"):
            tied(saved(tmp_path, f"{rows}T,400,{sum(amounts) + Decimal(1).scaleb(-scale):f}\n"))


@pytest.mark.parametrize(
    "config",
    [
        {"file": "a.csv", "trailer": {}},
        {"file": "a.csv", "trailer": None},
        {"file": "a.csv", "trailer": {"rows": 0}},
        {"file": "a.csv", "trailer": {"rows": True}},
        {"file": "a.csv", "trailer": {"row": 2}},
        {"file": "a.csv", "trailer": {"rows": 2, "sums": {"a": 2}}},
        {"file": "a.csv", "trailer": {"rows": 2}, "read": {"skip_footer": 0}},
        {"sql": "SELECT 1", "trailer": {"rows": 2}},
    ],
)
def test_a_trailer_that_cannot_be_checked_is_a_wrong_config(config):
    with pytest.raises(ValidationError, match="trailer"):
        TableConfig(**config)


def test_lint_finds_a_trailer_of_an_unknown_column_or_of_a_file_that_has_no_lines(module_warehouse):
    server = module_warehouse({})
    load(server, {"file": "in.csv", "trailer": TRAILER}, {"in.csv": ROWS + "T,3,300.30\n"})
    tables = {
        str(TABLE): {"file": "in.csv", "trailer": {"sums": {"balanse": 3}}},
        "warehouse.main.other": {"file": "in.json", "trailer": TRAILER},
    }
    server.write_files({"config/tables.yaml": {"tables": tables}, "in.json": "[]"})
    found = lint(server.root).output
    assert "no column 'balanse'. Did you mean 'balance'" in found
    assert "and this file is json" in found


def test_the_warehouse_records_what_matched_and_keeps_its_rows_if_nothing_does(module_warehouse):
    server = module_warehouse({})
    config = {"file": "in.csv", "trailer": TRAILER}
    before = load(server, config, {"in.csv": ROWS + "T,3,300.30\n"})
    with server.connect("loader") as loader:
        assert loader.call(DescribeLoads(tables=[TABLE])).tables[0].load.tied_out == ("row count", "sum of balance")
        with pytest.raises(DataError, match="not the trailer"):
            load(server, config, {"in.csv": ROWS})
        assert table_state(loader, TABLE) == before
        assert [fault.reason for fault in loader.call(DescribeLoads(tables=[TABLE])).tables[0].faults] == ["incomplete"]

        daily = config | {"file": "{date}.csv", "partition": {"column": "day", "start": "2024-01-01"}}
        days = {f"2024-01-0{n}.csv": f"day,balance\n2024-01-0{n},5.50\nT,{n},5.50\n" for n in (1, 2)}
        server.write_files({"config/tables.yaml": {"tables": {str(TABLE): daily}}, **days})
        loader.execute("DROP TABLE loaded")
        with pytest.raises(ConfigError, match="2024-01-02.csv was not loaded.*row count"):
            load_periods(server.project, loader, TABLE, ["2024-01-01", "2024-01-02"])
        assert table_state(loader, TABLE).rows == 1
