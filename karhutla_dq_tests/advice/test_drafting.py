import json

import duckdb
import pytest

import karhutla_dq
from karhutla_dq.advice.drafting import draft_suite
from karhutla_dq.readers.open import open_dataset
from karhutla_dq_tests.advice.shop import orders_csv
from karhutla_dq_tests.projects import ROOT, SHARED, run_command, write_files


def drafted(data, table=None):
    with open_dataset(data, table) as dataset:
        return draft_suite(dataset)


def failed(data, suite, table=None):
    return {
        each.rule.name
        for each in karhutla_dq.validate(data, suite, table).results
        if not each.success and each.rule.critical
    }


def test_faults_in_the_sample_are_flagged_and_not_written_into_the_rules(tmp_path):
    write_files(tmp_path, {"orders.csv": orders_csv(faults=True)})
    done = run_command("suggest", "orders.csv", cwd=tmp_path)
    assert "shiped" not in done.stdout and '"unpaid"' in done.stdout
    for doubt in ("'shiped', which looks like 'shipped'", "amount: 1 row below 0", "as far as 125,000", "sku: 1 row"):
        assert doubt in done.stderr
    names = failed(tmp_path / "orders.csv", json.loads(done.stdout))
    assert names == {"status_known", "amount_not_negative", "amount_plausible", "sku_format"}


def test_a_draft_passes_other_clean_samples_and_holds_no_personal_value(tmp_path):
    write_files(tmp_path, {f"{seed}.csv": orders_csv(seed=seed) for seed in range(6)})
    draft = drafted(tmp_path / "0.csv")
    assert (draft.doubts, draft.tags) == ([], {"contact": "pii.email", "nik": "pii.national_id"})
    assert "buyer" not in json.dumps(draft.expectations) and "3201" not in json.dumps(draft.expectations)
    assert not any(failed(tmp_path / f"{seed}.csv", draft.suite("s")) for seed in range(6))


@pytest.mark.parametrize(
    ("column", "values", "tag"),
    [
        ("Name", ["Ann Lee", "Budi Santoso"], "pii.name"),
        ("payer", ["王伟", "李娜"], "pii.name"),
        ("approved_by", ["ANN LEE", "JO WONG"], "pii.name"),
        ("contact", ["0812-3333-4444", "0812-5555-6666"], "pii.phone"),
        ("mobileno", ["628123334444", "628125556666"], "pii.phone"),
        ("source", ["ann@example.org", "batch", "batch"], None),
        ("note", ["call 0812-3333-4444", "urgent", "urgent"], None),
        ("Comments", ["spoke to Ann Lee", "no answer"], None),
        (
            "Empfänger",
            [f"{first} {last}" for first in ("Ann", "Zoë", "Jo", "Li") for last in ("Lee", "Núñez", "Ng", "Roy")],
            None,
        ),
        ("Sales Rep", ["Ann Lee", "Jo Wong"], "pii.name"),
    ],
)
def test_personal_values_that_repeat_are_not_listed_as_categories(tmp_path, column, values, tag):
    write_files(tmp_path, {"t.csv": "\n".join([column, *values * 60])})
    draft = drafted(tmp_path / "t.csv")
    assert draft.tags.get(column) == tag
    assert values[0] not in json.dumps(draft.expectations, ensure_ascii=False)


def test_placeholders_for_no_value_are_flagged_and_not_allowed(tmp_path):
    cities = [" ", "???", *["Oslo", "Rome"] * 199]
    rows = (f"{i},{city},{-999 if i % 40 == 0 else 15 + i % 97 / 10}" for i, city in enumerate(cities))
    write_files(tmp_path, {"t.csv": "\n".join(["id,city,temp", *rows])})
    draft = drafted(tmp_path / "t.csv")
    arguments = {each["meta"]["name"]: each["kwargs"] for each in draft.expectations}
    assert arguments["city_known"]["value_set"] == ["Oslo", "Rome"]
    assert arguments["temp_plausible"]["min_value"] > -999
    assert len(draft.doubts) == 3


def test_a_draft_is_a_suite_that_real_gx_loads():
    import great_expectations as gx

    draft = drafted(ROOT / "data/weather.parquet")
    assert len(gx.ExpectationSuite(**draft.suite("weather")).expectations) == len(draft.expectations)
    assert failed(ROOT / "data/weather.parquet", draft.suite("weather")) == {"wind_speed_plausible"}


@pytest.mark.parametrize(
    ("fault", "caught_by"),
    [
        ("UPDATE t SET carrier = NULL WHERE rowid = 5", "carrier_present"),
        ("INSERT INTO t FROM t LIMIT 1", "no_row_twice"),
        ("UPDATE t SET air_time = air_time * 60", "air_time_same_unit"),
        ("UPDATE t SET origin = 'BOS' WHERE rowid = 5", "origin_known"),
        ("UPDATE t SET dest = lower(dest) WHERE rowid = 5", "dest_format"),
    ],
)
def test_a_draft_catches_a_planted_fault(fault, caught_by):
    connection = duckdb.connect().execute(f"CREATE TABLE t AS FROM '{ROOT / 'data/flights.parquet'}'")
    suite = drafted(connection, "t").suite("flights")
    assert caught_by in failed(connection.execute(fault), suite, "t")


@pytest.mark.reference_cases("data/flights")
def test_a_draft_of_february_raises_no_critical_alarm_in_any_other_month():
    suite = drafted(ROOT / "data/flights.parquet").suite("flights")
    year = duckdb.read_parquet(str(SHARED / "data/flights/flights.parquet"))
    assert not any(failed(year.filter(f"month = {month}").to_arrow_table(), suite) for month in range(1, 13))


def test_the_rules_follow_the_order_of_the_columns(tmp_path):
    write_files(tmp_path, {"t.csv": orders_csv()})
    columns = [
        each["kwargs"]["column"] for each in drafted(tmp_path / "t.csv").expectations if "column" in each["kwargs"]
    ]
    assert list(dict.fromkeys(columns)) == orders_csv().splitlines()[0].removesuffix(",note").split(",")
