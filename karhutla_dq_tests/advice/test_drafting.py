import json
from random import Random

import duckdb
import pytest

import karhutla_dq
from karhutla_dq.advice.drafting import draft_suite
from karhutla_dq.advice.starter import start_project
from karhutla_dq.project.read_options import ReadOptions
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
    assert names == {"status_known", "amount_plausible"}
    results = karhutla_dq.validate(tmp_path / "orders.csv", json.loads(done.stdout)).results
    assert {each.rule.name for each in results if not each.success} - names == {"amount_not_negative", "sku_format"}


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
            "pii.name",
        ),
        ("Zust", ["Ann Lee", "Budi Santoso", "Olga Ivanova", "Kwame Mensah"] * 3, "pii.name"),
        ("x1", ["OLGA IVANOVA", "KWAME MENSAH", "PRIYA NAIR"], "pii.name"),
        ("x2", ["Thandeka Dlamini", "Oisín Ó Briain", "Temuulen Batbayar"], None),
        ("x3", ["maria.rossi", "system", "batch", "import"], None),
        ("x4", ["Budi", "Siti", "Tukiman", "Dewi"], "pii.name"),
        ("hp", ["081233334444", "081255556666"], "pii.phone"),
        ("name", ["Acme Ltd", "Bolt Inc", "Ann Lee"], "pii.name"),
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


@pytest.mark.parametrize(
    "counts",
    [
        {"NORTHERN AIRLINES": 2400, "NORTHERN STAR AIRLINES": 200, "BLUE JET": 600},
        {"C": 300, "C-": 2, "C+": 3, "BBB": 400, "BBB-": 1},
        {"Credit Card": 50, "Bank Transfer": 40, "Cash": 30},
    ],
)
def test_real_categories_are_all_allowed(tmp_path, counts):
    write_files(tmp_path, {"t.csv": "\n".join(["kind", *(value for value, n in counts.items() for _ in range(n))])})
    draft = drafted(tmp_path / "t.csv")
    (known,) = (each["kwargs"]["value_set"] for each in draft.expectations if each["meta"]["name"] == "kind_known")
    assert (known, draft.doubts) == (sorted(counts), [])


def test_horsepower_and_the_names_of_airports_are_not_personal(tmp_path):
    names = ["Lansdowne Airport", "John F Kennedy Intl", "Moton Field Municipal Airport", "La Guardia"]
    write_files(tmp_path, {"t.csv": "\n".join(["name,hp", *(f"{name},{90 + len(name)}" for name in names)])})
    assert drafted(tmp_path / "t.csv").tags == {}


def sound_table(random):
    """A CSV file with no fault, but with the rare values and long tails that real data has."""

    def rarely(rare, usual):
        return lambda i: rare if i == odd else usual(i)

    rows = random.choice([3, 25, 120, 700, 2500])
    odd = random.randrange(rows)
    makers = {
        "order_id": rarely(1, lambda i: i + 1),
        "amount": rarely("-20.00", lambda _: f"{random.uniform(1, 500):.2f}"),
        "income": lambda _: round(random.lognormvariate(8, 2)),
        "claims": lambda _: round(random.paretovariate(0.9), 1),
        "country": rarely("Iceland", lambda _: random.choice(["Ireland", "Austria", "Niger"])),
        "grade": rarely("C-", lambda _: random.choice("ABC")),
        "tier": rarely("Class III", lambda _: random.choice(["Class I", "Class II"])),
        "answer": rarely("-", lambda _: random.choice(["agree", "disagree"])),
        "plate": rarely("CD 1", lambda _: f"B-{random.randrange(1000, 9999)}"),
        "email": rarely("none given", lambda i: f"u{i}@example.org"),
        "day": lambda i: f"2026-03-{1 + i % 28:02}" if random.random() > 0.05 else "",
        "reading": lambda _: f"{random.gauss(0, 3):.2f}",
    }
    names = random.sample(list(makers), random.randint(3, 8))
    return "\n".join([",".join(names), *(",".join(str(makers[name](i)) for name in names) for i in range(rows))])


@pytest.mark.parametrize("seed", range(20))
def test_a_new_project_passes_on_the_sound_table_that_it_was_drafted_from(tmp_path, seed):
    write_files(tmp_path, {"t.csv": sound_table(Random(seed))})
    start_project(tmp_path / "q", [(tmp_path / "t.csv", ReadOptions())])
    assert not failed(tmp_path / "t.csv", tmp_path / "q/suites/warehouse.main.t.json")
