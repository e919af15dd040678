"""A dbt project with every kind of node, its raw tables when they are sound, and the faults to plant in them."""

import duckdb

from karhutla_dq_tests.projects import write_files

RAW = [
    "CREATE SCHEMA IF NOT EXISTS raw",
    "CREATE TABLE raw.orders (id int, customer_id int, status text, amount numeric(12,2),"
    " rate float8, loaded_at timestamp)",
    'CREATE TABLE raw."Customers" (id int, "Full Name" text, country text)',
    "CREATE TABLE raw.notes (note text)",
]
SOUND = [
    "DELETE FROM raw.orders",
    'DELETE FROM raw."Customers"',
    "DELETE FROM raw.notes",
    "INSERT INTO raw.orders SELECT n, n % 3 + 1, CASE n % 2 WHEN 0 THEN 'paid' ELSE 'open' END, n * 10, n / 7.0,"
    " now() AT TIME ZONE 'UTC' FROM generate_series(1, 20) AS s (n)",
    """INSERT INTO raw."Customers" VALUES (1, 'Ayu', 'ID'), (2, 'Budi', 'ID'), (3, 'Chen', 'SG')""",
    "INSERT INTO raw.notes VALUES ('first')",
]
FAULTS = [
    "INSERT INTO raw.orders SELECT * FROM raw.orders WHERE id <= 2",
    "INSERT INTO raw.orders SELECT * FROM raw.orders WHERE id = 1",
    "UPDATE raw.orders SET status = 'lost' WHERE id IN (3, 4, 5)",
    "UPDATE raw.orders SET status = 'Paid' WHERE id = 6",
    "UPDATE raw.orders SET status = NULL, rate = 'NaN' WHERE id = 7",
    "UPDATE raw.orders SET customer_id = 99 WHERE id IN (8, 9)",
    "UPDATE raw.orders SET customer_id = NULL WHERE id IN (10, 11, 12)",
    "UPDATE raw.orders SET amount = -5 WHERE id IN (13, 14)",
    "UPDATE raw.orders SET loaded_at = loaded_at - interval '30 hour'",
    """INSERT INTO raw."Customers" VALUES (4, NULL, 'XX')""",
]


def test(name, arguments=None, label=None, **config):
    return {name: {"arguments": arguments or {}, "config": config} | ({"name": label} if label else {})}


test.__test__ = False


def column(name, *tests, **more):
    return {"name": name, "data_tests": list(tests), **more}


def _freshness(warn, error, **more):
    ages = {"warn_after": {"count": warn, "period": "hour"}, "error_after": {"count": error, "period": "day"}}
    return {"freshness": ages, **more}


_SOURCES = [
    {
        "name": "orders",
        "config": _freshness(12, 1, loaded_at_field="loaded_at"),
        "columns": [column("id", "unique", "not_null"), column("rate", "not_null")],
    },
    {
        "name": "customers",
        "identifier": "Customers",
        "quoting": {"identifier": True},
        "config": _freshness(12, 2, loaded_at_query="select max(loaded_at) from raw.orders"),
        "columns": [column("Full Name", "not_null", quote=True)],
    },
    {"name": "notes"},
    {"name": "never_loaded"},
]
_MODELS = [
    {
        "name": "stg_orders",
        "columns": [
            column("id", "unique", test("unique", label="unique_above_one", where="id > 1")),
            column(
                "status",
                test("accepted_values", {"values": ["paid", "open"]}, "known_status"),
                test("accepted_values", {"values": ["paid", "{{ var('other') }}"]}, "status_by_var"),
                test("not_null", label="switched_off", enabled=False),
            ),
            column(
                "customer_id",
                test("relationships", {"to": "ref('customers')", "field": "id"}, "has_customer"),
                test("not_null", label="only_warns", severity="WARN"),
                test("not_null", label="warns_below_limit", error_if=">5"),
                test("not_null", label="fails_at_limit", warn_if=">1", error_if=">=3"),
                test("not_null", label="within_both", warn_if=">3", error_if=">9"),
                test("not_null", label="limited", limit=2),
                test("not_null", label="odd_condition", error_if="between 2 and 4"),
                test("accepted_values", {"values": [1, 2, 3], "quote": False}, "known_customer"),
            ),
            column("amount", test("is_positive", label="custom_generic")),
        ],
    },
    {"name": "paid", "columns": [column("id", test("unique", label="unique_in_ephemeral"))]},
    {
        "name": "revenue",
        "description": "Paid orders by country.",
        "columns": [column("country", "unique", test("relationships", {"to": "ref('countries')", "field": "code"}))],
    },
    {
        "name": "order_log",
        "columns": [column("id", test("unique", label="rows", fail_calc="coalesce(sum(n_records), 0)"))],
    },
]
FILES = {
    "dbt_project.yml": {
        "name": "shop",
        "profile": "shop",
        "flags": {"send_anonymous_usage_stats": False},
        "vars": {"other": "open"},
    },
    "seeds/countries.csv": "code,name,rate,rank,since,seen,is_home\n"
    "ID,Indonesia,0.10,1,1945-08-17,2024-01-31 08:00:00,true\nSG,Singapore,1.25,,,,false\n",
    "macros/cents.sql": "{% macro cents(value) %}({{ value }} * 100){% endmacro %}",
    "tests/generic/is_positive.sql": "{% test is_positive(model, column_name) %}"
    "select * from {{ model }} where {{ column_name }} <= 0{% endtest %}",
    "tests/revenue_ties_out.sql": "select 1 as broken where (select sum(total) from {{ ref('revenue') }})"
    " <> (select sum(amount) from {{ source('raw', 'orders') }} where lower(status) = 'paid') -- to the cent",
    "models/stg_orders.sql": "select * from {{ source('raw', 'orders') }} -- it's a view",
    "models/customers.sql": "{{ config(materialized='table', alias='Dim Customer', schema='core') }}\n"
    "select id, \"Full Name\", country, now() as built_at from {{ source('raw', 'customers') }}",
    "models/paid.sql": "{{ config(materialized='ephemeral') }}"
    "select * from {{ ref('stg_orders') }} where status = 'paid'",
    "models/revenue.sql": "{{ config(materialized='table') }}\n"
    "with joined as (select c.country, p.amount, p.rate from {{ ref('paid') }} p\n"
    "  left join {{ ref('customers') }} c on c.id = p.customer_id)\n"
    "select country, sum(amount) as total, sum(rate) as rates from joined group by country",
    "models/in_cents.sql": "{{ config(materialized='table') }}"
    "select {{ cents('total') }} as cents, total / 7 as share, cast(rates as real) as small,"
    " cast('[1]' as json) as j, array[1, 2] as a, cast(md5(country) as uuid) as u, interval '1 day' as i,"
    " cast(country as char(3)) as c, time '08:00' as t, cast('x' as bytea) as b, total > 0 as f,"
    " date '2024-01-01' as d, cast('2024-01-01 00:00+07' as timestamptz) as z from {{ ref('revenue') }}",
    "models/order_log.sql": "{{ config(materialized='incremental') }}\n"
    "select id, amount from {{ ref('stg_orders') }}\n"
    "{% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}",
    "models/remarks.sql": "select note from {{ source('raw', 'notes') }}",
    "snapshots/history.sql": "{% snapshot history %}"
    "{{ config(target_schema='snaps', unique_key='id', strategy='check', check_cols=['country']) }}"
    "select * from {{ source('raw', 'customers') }}{% endsnapshot %}",
    "models/schema.yml": {
        "version": 2,
        "sources": [{"name": "raw", "tables": _SOURCES}],
        "models": _MODELS,
        "exposures": [
            {"name": "board_pack", "type": "dashboard", "owner": {"name": "Finance"}, "depends_on": ["ref('revenue')"]},
            {"name": "notice_board", "type": "dashboard", "owner": {"name": "Staff"}, "depends_on": ["ref('remarks')"]},
        ],
    },
}


class OnDuckDB:
    name, catalog = "duckdb", "warehouse"

    def __init__(self, folder):
        self.folder = folder
        self.target = {"type": "duckdb", "path": "shop.duckdb", "schema": "mart", "keep_open": False}

    def run(self, *statements):
        with duckdb.connect(self.folder / "shop.duckdb") as connection:
            return [connection.execute(each).fetchall() for each in statements][-1]


class OnPostgres:
    name, catalog = "postgres", "postgres"

    def __init__(self, folder, server):
        self.folder, self.run = folder, server.run
        login = {"user": "owner", "password": "{{ env_var('SHOP_PASSWORD') }}"}
        place = {"host": "127.0.0.1", "port": server.port, "dbname": "postgres", "schema": "mart"}
        self.target = {"type": "postgres", **login, **place}


def write_project(database, files=FILES):
    profile = {"shop": {"target": "local", "outputs": {"local": database.target}}}
    write_files(database.folder, files | {"profiles.yml": profile})
