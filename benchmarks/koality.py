"""200 checks over 10 shops, beside Koality itself. Both run the same config on the same file.

Koality needs Python 3.12: it is looked for under pyenv, then on the PATH.
"""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from benchmarks.harness import WORK, environment, here, race, show

ROWS, SHOPS, DAYS = 5_000_000, 10, 60

SETUP = """
SET enable_progress_bar = false;
CREATE TABLE orders AS
SELECT
    i - (hash(i, 0) % 5000 = 0)::INTEGER * {shops} AS order_id,
    'S' || (i % {shops}) AS shop,
    TIMESTAMP '2026-01-01' + to_seconds(i * {days} * 86400 // {rows}) AS ordered_at,
    'U' || (hash(i, 1) % 200000) AS user_id,
    CASE WHEN hash(i, 2) % 200 > 0 THEN 'user' || (hash(i, 1) % 200000) || '@example.org' END AS email,
    if(hash(i, 3) % 500 = 0, 'lost', ['new', 'paid', 'shipped'][(hash(i, 4) % 3 + 1)::INTEGER]) AS status,
    ['web', 'app', 'store'][(hash(i, 5) % 3 + 1)::INTEGER] AS channel,
    'P' || (hash(i, 6) % 2000) AS sku,
    CASE WHEN hash(i, 7) % 100 > 0 THEN (hash(i, 8) % 50000) / 100 END AS amount,
    (hash(i, 9) % 5 + 1)::INTEGER AS quantity
FROM range({rows}) AS numbers(i) ORDER BY {order};
CREATE TABLE products AS SELECT 'S' || s AS shop, 'P' || p AS sku FROM range({shops}) a(s), range(1990) b(p);
CREATE TABLE revenue AS SELECT ordered_at::DATE AS day, shop, round(sum(amount)) AS total FROM orders GROUP BY ALL;
"""

# What Koality's command found, which it does not print.
KOALITY_RESULTS = """
import json, yaml
from koality.executor import CheckExecutor
from koality.models import Config
print(json.dumps(CheckExecutor(Config.model_validate(yaml.safe_load(open("checks.yaml"))))()))
"""


def check(kind, column, **more):
    return {"check_type": f"{kind}Check", "check_column": column, **more}


CHECKS = [
    *(check("NullRatio", column, upper_threshold=0.008) for column in ("order_id", "email", "amount", "status")),
    check("RegexMatch", "email", regex_to_match=r"^[a-z0-9.]+@[a-z]+\.[a-z]+$", lower_threshold=0.99),
    check("RegexMatch", "sku", regex_to_match="^P[0-9]+$", lower_threshold=1),
    check("ValuesInSet", "status", value_set=["new", "paid", "shipped"], lower_threshold=0.998),
    check("ValuesInSet", "quantity", value_set=[1, 2, 3, 4, 5], lower_threshold=1),
    check("RollingValuesInSet", "channel", value_set=["web", "app"], lower_threshold=0.6),
    check("Duplicate", "order_id", upper_threshold=0),
    check("Count", "*", lower_threshold=10),
    check("Count", "amount", lower_threshold=10),
    check("Count", "user_id", distinct=True, lower_threshold=10),
    check("Average", "amount", lower_threshold=200, upper_threshold=300),
    check("Min", "amount", lower_threshold=0),
    check("Max", "amount", upper_threshold=500),
    check("Occurrence", "sku", max_or_min="max", upper_threshold=50),
    check("RelCountChange", "user_id", rolling_days=7, lower_threshold=-0.2, upper_threshold=0.2),
    check(
        "MatchRate",
        "sku",
        left_table="orders",
        right_table="products",
        join_columns=["sku"],
        filters_right={"day": {"column": "sku", "value": None, "operator": "!="}},
        lower_threshold=0.9,
    ),
    check(
        "IqrOutlier",
        "total",
        table="revenue",
        filters={"day": {"column": "day"}},
        interval_days=30,
        how="both",
        iqr_factor=3,
    ),
]


def config():
    filters = {
        "day": {"column": "ordered_at", "value": "2026-02-25", "type": "date"},
        "shop": {"column": "shop", "type": "identifier"},
    }
    bundles = [
        {"name": f"S{n}", "defaults": {"table": "orders", "filters": {"shop": {"value": f"S{n}"}}}, "checks": CHECKS}
        for n in range(SHOPS)
    ]
    setup = "ATTACH 'shops.duckdb' AS shops (READ_ONLY); USE shops;"
    return {
        "name": "shops",
        "database_setup": setup,
        "database_accessor": "",
        "defaults": {"filters": filters},
        "check_bundles": bundles,
    }


def koality_python():
    found = [*map(str, Path.home().glob(".pyenv/versions/3.12*/bin/python")), shutil.which("python3.12")]
    if not found[0]:
        sys.exit("This benchmark needs Python 3.12, for Koality")
    return environment("koality", "koality==0.13.3", python=found[0])


def workload(rows, order):
    folder = WORK / f"koality-{rows}-{'shuffled' if 'hash' in order else 'appended'}"
    if not (folder / "checks.yaml").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        # Written by Koality's older DuckDB, so that both can read it.
        setup = SETUP.format(rows=rows, shops=SHOPS, days=DAYS, order=order)
        create = "import duckdb, sys; duckdb.connect('shops.duckdb').execute(sys.argv[1]).close()"
        subprocess.run([koality_python(), "-c", create, setup], cwd=folder, check=True)
    (folder / "checks.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(config())), sort_keys=False))
    return folder


def output(folder, *words):
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stderr[-3000:]
    return done.stdout


def require_agreement(ours, theirs):
    assert len(ours) == SHOPS * len(CHECKS)
    for mine, other in zip(ours, theirs, strict=True):
        assert mine["METRIC_NAME"] == other["METRIC_NAME"] and mine["IDENTIFIER"] == other["IDENTIFIER"], (mine, other)
        # Koality judges a null ratio after rounding it, so a verdict differs where the unrounded value is shown.
        unrounded = mine["VALUE"] != other["VALUE"] and round(mine["VALUE"], 3) == other["VALUE"]
        same = math.isclose(mine["VALUE"], other["VALUE"], rel_tol=1e-9) and mine["RESULT"] == other["RESULT"]
        assert same or unrounded, (mine, other)


def run(scale):
    rows, python = int(ROWS * scale), koality_python()
    ours = (Path(sys.executable).with_name("karhutla-dq"), "checks", "run", "--config_path", "checks.yaml")
    theirs = (python.with_name("koality"), "run", "--config_path", "checks.yaml")
    for order, title in (("i", "appended day by day"), ("hash(i)", "in no order")):
        folder = workload(rows, order)
        found = json.loads(output(folder, *ours, "--format", "json"))
        require_agreement(found, json.loads(output(folder, python, "-c", KOALITY_RESULTS)))
        output(folder, *theirs)
        contenders = {"karhutla-dq": ours, "Koality 0.13.3": theirs}
        timings = race({name: here(lambda w=words, f=folder: output(f, *w)) for name, words in contenders.items()})
        show(f"{len(found)} Koality checks over {SHOPS} shops, {rows:,} rows {title}: the whole command", timings)
