from datetime import UTC, date, datetime

import pyarrow.parquet as pq
import pytest

from karhutla_dq.client.validation import validate_slices
from karhutla_dq.errors import Refused
from karhutla_dq.names import TableName
from karhutla_dq.project.partitions import Period
from karhutla_dq_tests.projects import SHARED, rule, suite

POSITIVE = rule("column_values_to_be_between", {"name": "positive"}, column="amount", min_value=0)
COLUMNS = {
    "dq_expectations_summary": ["event_date", "table_name", "expectation_name", "passed_records", "failed_records"],
    "dq_quarantine_summary": ["source", "event_date", "quarantine_count"],
    "dq_referential_orphans": ["source", "check_name", "event_date", "orphan_count"],
    "dq_quarantine_rate": ["source", "event_date", "quarantine_count", "valid_count", "quarantine_rate"],
}
EXPECTATIONS = "SELECT * EXCLUDE (table_name) FROM dq_expectations_summary WHERE table_name = '@orders' ORDER BY ALL"


def test_a_stock_client_finds_the_four_views_in_an_empty_warehouse(warehouse):
    connection = warehouse().adbc("reporter")
    (catalog,) = connection.adbc_get_objects().read_all().to_pylist()
    (schema,) = catalog["catalog_db_schemas"]
    listed = {t["table_name"]: [c["column_name"] for c in t["table_columns"]] for t in schema["db_schema_tables"]}
    assert (catalog["catalog_name"], schema["db_schema_name"], listed) == ("warehouse", "main", COLUMNS)
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT count(*) FROM {', '.join(COLUMNS)}")
        assert cursor.fetchall() == [(0,)]


def test_days_are_the_partitions_in_the_projects_zone_and_rates_run_from_0_to_1(shop):
    shop.warehouse.write_files({"config/project.yaml": {"timezone": "Asia/Jakarta"}})
    key = {"columns": "amount", "table": "@known", "severity": "warning"}
    shop.configure(POSITIVE, partition={"column": "stamp", "start": "2024-01-01"}, references={"pos": key})
    shop.load("SELECT unnest([1, -1]) AS amount", "@known")
    shop.load("""SELECT (stamp || ':00:00+00')::TIMESTAMPTZ AS stamp, amount FROM (VALUES
        ('2024-01-01 16', 1), ('2024-01-01 17', -1), ('2024-01-03 00', 2), ('2024-01-03 00', -1)) t(stamp, amount)""")
    shop.split()
    first, second, third = (date(2024, 1, day) for day in (1, 2, 3))
    for _ in range(2):
        shop.validate("@orders"), shop.validate()
        rates = [("orders", first, 0, 1, 0), ("orders", second, 1, 0, 1), ("orders", third, 1, 1, 0.5)]
        assert shop.rows("FROM dq_quarantine_rate ORDER BY ALL") == rates
        assert shop.rows("FROM warehouse.main.dq_quarantine_summary ORDER BY ALL") == [row[:3] for row in rates[1:]]
        assert shop.rows("FROM dq_referential_orphans WHERE event_date < '2025-01-01'") == [("orders", "pos", third, 1)]
        positive = [(first, "positive", 1, 0), (second, "positive", 0, 1), (third, "positive", 1, 1)]
        assert [row for row in shop.rows(EXPECTATIONS) if row[1] == "positive"] == positive
        shop.split()


def test_with_no_partition_a_row_counts_on_the_day_that_it_arrived(shop):
    shop.configure(POSITIVE)
    shop.load("SELECT 1 AS amount FROM range(99)")
    shop.split()
    shop.write("UPDATE @orders_tagged SET _ingested_at = '2024-01-01 12:00:00+00'; INSERT INTO @orders VALUES (-1)")
    shop.split()
    [(today,)] = shop.rows("SELECT _ingested_at::DATE FROM @orders_quarantine")
    rates = shop.rows("SELECT event_date, quarantine_rate FROM dq_quarantine_rate ORDER BY ALL")
    assert rates == [(date(2024, 1, 1), 0), (today, 1)]
    assert shop.failed() == {"quarantine_rate"}


def test_a_table_with_no_quarantine_is_counted_from_its_validations_and_never_twice(shop):
    keys = {"known": {"columns": "amount", "table": "@known"}}
    shop.configure(POSITIVE, quarantine=False, references=keys, partition={"column": "day", "start": "2024-01-01"})
    shop.load("SELECT 1 AS amount", "@known")
    shop.load("SELECT unnest([1, -1, 2]) AS amount, unnest([DATE '2024-01-01', '2024-01-01', '2024-01-02']) AS day")
    for _ in range(2):
        shop.validate("@orders")
        (today, *known), (_, *positive) = shop.rows(EXPECTATIONS)
        assert (known, positive) == (["known", 1, 2], ["positive", 2, 1])
        assert abs(today - datetime.now(UTC).date()).days <= 1
        assert shop.rows("FROM dq_referential_orphans WHERE source = 'orders'") == [("orders", "known", today, 2)]

    project, table = shop.warehouse.project, TableName.parse(shop.name("@orders"))
    suites, slices = [file.suite for file in project.suites.of(table)], [Period(date(2024, 1, day)) for day in (1, 2)]
    for _ in range(2):
        validate_slices(project, shop.warehouse.connect("verifier"), table, suites, slices)
    shop.validate("@orders")
    days = [(date(2024, 1, 1), "positive", 1, 1), (date(2024, 1, 2), "positive", 1, 0)]
    assert [row for row in shop.rows(EXPECTATIONS) if row[1] == "positive"] == days


def test_the_views_join_and_can_be_built_on_but_not_changed_or_reported_on(shop):
    shop.configure(POSITIVE)
    shop.load("SELECT -1 AS amount")
    shop.split()
    joined = "SELECT amount, quarantine_rate FROM dq_quarantine_rate JOIN dq_quarantine_summary USING (source), @orders"
    shop.write(f"CREATE TABLE @copy AS {joined}; CREATE VIEW @board (a, rate) AS {joined}")
    assert shop.rows("FROM @copy") == shop.rows("SELECT a, rate FROM @board", "reporter") == [(-1, 1)]
    for write in (
        "DROP VIEW dq_quarantine_rate",
        "CREATE OR REPLACE TABLE dq_quarantine_rate AS SELECT 1",
        "CREATE OR REPLACE VIEW DQ_quarantine_rate AS SELECT 1",
    ):
        with pytest.raises(Refused, match="PERMISSION_DENIED"):
            shop.write(write)
    assert shop.gate("warehouse.main.dq_quarantine_rate") == {"not_validated"}


def test_a_broken_config_fails_a_query_on_the_views_and_no_listing(shop):
    shop.warehouse.write_files({"config/tables.yaml": "tabels: {}"})
    with pytest.raises(Refused, match="Did you mean 'tables'"):
        shop.rows("FROM dq_quarantine_rate")
    assert shop.warehouse.adbc("reporter").adbc_get_objects().read_all().num_rows
    shop.rows("FROM information_schema.columns")


@pytest.mark.reference_cases("data/flights")
def test_the_views_give_the_known_faults_of_a_year_of_flights(shop):
    def warning(name, kind, **arguments):
        return rule(kind, {"name": name, "severity": "warning"}, **arguments)

    for table in ("flights", "weather", "airports", "planes"):
        rows = pq.read_table(SHARED / f"data/flights/{table}.parquet")
        shop.loader.ingest(TableName.parse(shop.name(f"@{table}")), rows)
    split = {"quarantine": {}, "partition": {"column": "time_hour", "start": "2013-01-01"}}
    keys = {
        "unknown_dest": {"columns": "dest", "table": shop.name("@airports"), "to": "faa"},
        "unknown_plane": {"columns": "tailnum", "table": shop.name("@planes"), "severity": "warning"},
    }
    files = {
        "config/project.yaml": {"timezone": "America/New_York"},
        "config/tables.yaml": {
            "tables": {shop.name("@flights"): split | {"references": keys}, shop.name("@weather"): split}
        },
        "suites/@flights.json": suite(
            warning("has_tail", "column_values_to_not_be_null", column="tailnum"),
            warning("us_tail", "column_values_to_match_regex", column="tailnum", regex="^N"),
            warning("departed", "column_values_to_not_be_null", column="dep_time"),
        ),
        "suites/@weather.json": suite(
            rule("column_values_to_be_between", {"name": "wind"}, column="wind_speed", max_value=120),
            rule("compound_columns_to_be_unique", {"name": "hour"}, column_list=["origin", "month", "day", "hour"]),
        ),
    }
    shop.warehouse.write_files({shop.name(name): content for name, content in files.items()})
    for table in ("@flights", "@weather"):
        shop.loader.action("dq_split", {"table": shop.name(table)})
        shop.validate(table)

    orphans = {"unknown_dest": 7602, "unknown_plane": 50094}
    by_check = "SELECT check_name, sum(orphan_count) FROM dq_referential_orphans WHERE source = 'flights' GROUP BY 1"
    assert dict(shop.rows(by_check)) == orphans
    summary = "dq_expectations_summary WHERE table_name IN ('@flights', '@weather')"
    failed = dict(shop.rows(f"SELECT expectation_name, sum(failed_records) FROM {summary} GROUP BY 1"))
    assert failed == orphans | {"has_tail": 2512, "us_tail": 4, "departed": 8255, "wind": 1, "hour": 6}
    worst = f"SELECT event_date FROM {summary} AND expectation_name = 'departed' AND failed_records > passed_records"
    assert sorted(shop.rows(worst)) == [(date(2013, 2, 8),), (date(2013, 2, 9),)]
    weather = "SELECT event_date, quarantine_count FROM dq_quarantine_summary WHERE source = 'weather' ORDER BY 1"
    assert shop.rows(weather) == [(date(2013, 2, 12), 1), (date(2013, 11, 3), 6)]
    flights = (
        "SELECT count(*), sum(quarantine_count), sum(valid_count) FROM dq_quarantine_rate WHERE source = 'flights'"
    )
    assert shop.rows(flights) == [(365, 7602, 336776 - 7602)]
    assert shop.failed("@weather_valid") == set()
