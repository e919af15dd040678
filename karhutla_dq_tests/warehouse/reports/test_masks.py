"""Masks and row filters never change a signed figure unseen."""

import json
import random
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from karhutla_dq.client.reports import gate, run_report
from karhutla_dq.errors import Code, Refused
from karhutla_dq.project.archive import local_folder
from karhutla_dq.project.reports import Report
from karhutla_dq.protocol.origins import BuildTable
from karhutla_dq.protocol.status import GetOverview
from karhutla_dq.warehouse.core.gate.issuer_limits import problems_of_issuer
from karhutla_dq.warehouse.core.reports.circumstances import circumstances
from karhutla_dq_tests.projects import run_command, write_files
from karhutla_dq_tests.warehouse.storage.conftest import Store, policy

READ, WRITE = ({"catalogs": {"warehouse": rights}} for rights in (["read"], ["read", "write"]))
MASKS = {"h": "hash_hmac", "p": "partial", "r": "redact", "n": "null"}
COLUMNS = {"h": "h", "p": "p", "r": "r", "n": "n", "hi": "h", "hf": "h"}
BRANCH = {"row_filters": {"warehouse.main.a": "id < 10"}}
FILES = {
    "config/classification.yaml": {
        "tags": {f"pii.{tag}": {"mask": mask} for tag, mask in MASKS.items()},
        "columns": {f"warehouse.main.{t}.{column}": f"pii.{tag}" for t in "ab" for column, tag in COLUMNS.items()},
    },
    "config/policy.yaml": policy(
        loader=WRITE | {"unmask": [f"pii.{tag}" for tag in MASKS]},
        reporter=READ,
        dq_runner=READ | {"unmask": [f"pii.{tag}" for tag in MASKS]},
        clerk=WRITE,
        branch=WRITE | BRANCH,
        teller=READ | {"row_filters": {"warehouse.main.a": "id = {{claim.id}}", "warehouse.main.b": "p = {{claim.p}}"}},
    ),
}
FILES["config/policy.yaml"]["subjects"].append({"match": {"user": "verifier"}, "roles": ["dq_runner"]})
TABLES = "; ".join(
    f"""CREATE TABLE {table} AS SELECT range AS id, range % 7 AS amount,
        if(range % 9 = 0, NULL, (317000 + range * {step} % 23) || '000' || range % 2) AS plain,
        plain AS h, plain AS p, plain AS r, plain AS n, plain::{integer} AS hi,
        if(range % 5 = 0, 'NaN'::DOUBLE, range % 3) AS hf FROM range(40)"""
    for table, step, integer in (("a", 1, "BIGINT"), ("b", 46, "HUGEINT"))
)
VIEWS = "CREATE VIEW wide AS SELECT id, h AS who, right(p, 6) AS tail FROM a; CREATE VIEW few AS FROM a WHERE p > '3'"


@pytest.fixture(scope="module")
def served(module_warehouse):
    """With the gate off, so that nothing else can be what refuses."""
    served = module_warehouse(FILES | {"config/project.yaml": {"dq_max_age": 0}})
    served.connect("loader").execute(f"{TABLES}; {VIEWS}")
    return served


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("masks"), FILES)
    store.sql(f"{TABLES}; {VIEWS}")
    yield store
    store.storage.close()


def refusals(store, sql, user="reporter", **more):
    with store.reading(user) as reading:
        return [each.message for each in problems_of_issuer(reading, Report(sql=sql, roles=(user,), **more), {})]


def issue(served, sql, user="reporter", **more):
    """The rows and the manifest."""
    served.write_files({"config/reports.yaml": {"reports": {"r": {"sql": sql, "roles": [user], **more}}}})
    folder = local_folder(served.project, run_report(served.connect(user), "r").location)
    return pq.read_table(folder / "result.parquet").to_pylist(), json.loads((folder / "manifest.json").read_text())


@pytest.mark.parametrize(
    "sql",
    [
        "FROM a ORDER BY ALL",
        "WITH c AS (FROM a WHERE amount > 1) SELECT p, r, n, sum(amount) OVER (ORDER BY id) FROM c",
        "FROM (FROM a ORDER BY id LIMIT 3) UNION ALL FROM a",
        "SELECT count(p), count(r), count(*) FILTER (h IS NULL), count(DISTINCT h) FROM a WHERE p IS NOT NULL",
        "SELECT h, sum(a.amount) FROM a FULL JOIN b USING (h) GROUP BY ROLLUP (h) ORDER BY h",
        "SELECT DISTINCT a.hi FROM a JOIN b ON a.hi = b.hi",
        "SELECT count(*) FROM a WHERE NOT EXISTS (FROM b WHERE b.h = a.h) OR h IN (SELECT h FROM b)",
        "SELECT p, (SELECT sum(amount) FROM b WHERE b.id < a.id) FROM a",
        "SELECT p, u FROM a, unnest([id, amount]) AS t(u)",
        "SELECT who, count(*) FROM wide GROUP BY ALL",
        "PIVOT a ON amount USING sum(id) GROUP BY h",
        "SELECT nothing FROM a",
    ],
)
def test_a_masked_column_may_be_shown_and_counted_and_a_hash_compared(store, sql):
    assert refusals(store, sql) == []


@pytest.mark.parametrize(
    ("tag", "sql"),
    [
        ("p", "SELECT p, count(*) FROM a GROUP BY p"),
        ("p", "SELECT DISTINCT * EXCLUDE (r, n, hf) FROM a"),
        ("r", "SELECT count(DISTINCT r) FROM a"),
        ("n", "SELECT count(n) FROM a"),
        ("n", "SELECT count(*) FROM a WHERE n IS NULL"),
        ("h", "SELECT count(hf) FROM a"),
        ("h", "SELECT count(*) FROM a WHERE h = '3170010001'"),
        ("h", "SELECT count(*) FROM a WHERE h = $who"),
        ("h", "SELECT count(*) FROM a WHERE h IN (SELECT plain FROM b)"),
        ("h", "SELECT count(*) FROM a JOIN b ON a.h = b.plain"),
        ("h", "SELECT count(*) FROM a JOIN b ON a.h < b.h"),
        ("h", "SELECT count(*) FROM a JOIN b ON a.hi = b.h::BIGINT"),
        ("h", "SELECT count(*) FROM a WHERE hi::VARCHAR LIKE '3%'"),
        ("h", "SELECT count(*) FROM a WHERE hi LIKE '3%'"),
        ("h", "SELECT count(TRY_CAST(hi AS BIGINT)), count(TRY_CAST(hi AS HUGEINT)) FROM a"),
        ("h", "SELECT count(DISTINCT h COLLATE NOCASE) FROM a"),
        ("h", "SELECT sum(hi) FROM a"),
        ("h", "SELECT id FROM a ORDER BY h LIMIT 1"),
        ("h", "SELECT first(id ORDER BY h) FROM a"),
        ("h", "SELECT first(id) FROM (FROM a ORDER BY h)"),
        ("h", "SELECT DISTINCT ON (amount) id FROM a ORDER BY amount, h"),
        ("h", "SELECT h FROM a UNION SELECT plain FROM b"),
        ("p", "SELECT p FROM a UNION SELECT p FROM b"),
        ("p", "SELECT p FROM a EXCEPT ALL SELECT p FROM b"),
        ("p", "SELECT count(*) OVER (PARTITION BY p) FROM a"),
        ("p", "SELECT list_transform([1], lambda x: x || p) FROM a"),
        ("p", "SELECT count(*) FROM a, unnest(string_split(p, '0'))"),
        ("p", "SELECT tail FROM wide"),
        ("p", "SELECT count(*) FROM few"),
        ("p", "PIVOT a ON p USING sum(id) GROUP BY amount"),
        ("h", "SELECT typeof(hi) FROM a"),
        ("h", "SUMMARIZE a"),
    ],
)
def test_any_other_use_is_refused_and_names_the_tag(store, tag, sql):
    (message,) = refusals(store, sql, parameters={"who": {"type": "text"}})
    assert f"pii.{tag}" in message
    assert refusals(store, sql, "loader", parameters={"who": {"type": "text"}}) == []


def draw_query(draw):
    """A query of x, y and v, built in layers, and a last one that turns those into figures."""

    def column():
        return draw.choice(["h", "h", "h", "plain", "plain", "p", "r", "n", "hi::VARCHAR", "hf::VARCHAR"])

    def rows(depth):
        if not depth:
            return f"SELECT {column()} AS x, {column()} AS y, id AS v FROM {draw.choice('ab')}"
        key, other = draw.choice("xy"), draw.choice("xy")
        layers = [
            "FROM ({0}) WHERE {k} IS NOT NULL",
            "FROM ({0}) WHERE {k} = '3170010001' OR v % 2 = 0",
            "FROM ({0}) WHERE x IS DISTINCT FROM y",
            "FROM ({0}) ORDER BY {k}, v, x, y LIMIT 9",
            "SELECT {k} AS x, {k} AS y, sum(v) AS v FROM ({0}) GROUP BY {k}",
            "SELECT DISTINCT x, y, v % 2 AS v FROM ({0})",
            "SELECT right(x, 6) AS x, y, v FROM ({0})",
            "SELECT coalesce(x, y) AS x, y, v FROM ({0})",
            "SELECT x, y, count(*) OVER (PARTITION BY {k}) AS v FROM ({0})",
            "WITH c AS ({0}) SELECT y AS x, x AS y, v FROM c",
            "SELECT l.x, r.y, l.v FROM ({0}) l LEFT JOIN ({1}) r ON l.{k} = r.{o}",
            "FROM ({0}) l WHERE NOT EXISTS (FROM ({1}) r WHERE l.{k} = r.{o})",
            "FROM ({0}) WHERE {k} IN (SELECT {o} FROM ({1}))",
            "({0}) " + draw.choice(["UNION ALL", "UNION", "EXCEPT", "INTERSECT ALL"]) + " ({1})",
        ]
        return draw.choice(layers).format(rows(depth - 1), rows(depth - 1), k=key, o=other)

    figures = ["count(*), sum(v) FROM ({})", "count(x), count(DISTINCT y) FROM ({})", "sum(v) FROM ({}) GROUP BY x"]
    return "SELECT " + draw.choice(figures).format(rows(draw.randint(1, 2)))


def test_whatever_may_be_signed_under_masks_has_the_figures_that_it_has_unmasked(store):
    draw, outcomes = random.Random(15), Counter()
    for _ in range(250):
        sql = draw_query(draw)
        same = Counter(store.sql(sql, "reporter")) == Counter(store.sql(sql, "loader"))
        allowed = not refusals(store, sql)
        assert same or not allowed, sql
        outcomes[allowed, same] += 1
    assert outcomes[True, True] > 40 and outcomes[False, False] > 40, outcomes


def test_the_gate_lint_and_the_overview_agree_with_a_refused_report(served):
    asserts = [{"name": "distinct", "sql": "SELECT count(DISTINCT p) > 1 FROM a"}]
    with pytest.raises(Refused, match=r"masked: The assert 'distinct' .* pii\.p") as caught:
        issue(served, "SELECT count(*) FROM a", asserts=asserts)
    assert caught.value.code is Code.GATE_CLOSED
    for user in ("reporter", "verifier"):
        assert [each.reason for each in gate(served.connect(user), "r").problems] == ["masked"]
        assert [each.reason for each in served.connect(user).call(GetOverview()).reports[0].problems] == ["masked"]
    for command in (["lint"], ["gate", "r"]):
        done = run_command(*command, cwd=served.root)
        assert done.returncode and "pii.p" in done.stdout, done


def test_the_manifest_lists_the_masks(served):
    rows, manifest = issue(served, "SELECT count(DISTINCT h) AS debtors FROM a")
    assert rows == served.connect("loader").query("SELECT count(DISTINCT h) AS debtors FROM a").read_all().to_pylist()
    assert {each["column"]: each["mask"] for each in manifest["masks"]} == {c: MASKS[t] for c, t in COLUMNS.items()}
    assert manifest["row_filters"] == []


def test_a_row_filter_refuses_a_report_unless_it_is_allowed_and_then_it_is_stated(served):
    with pytest.raises(Refused, match=r"row_filter: .*allow_row_filters"):
        issue(served, "SELECT count(*) AS n FROM wide", "branch")
    assert [each.reason for each in gate(served.connect("verifier"), "r").problems] == ["row_filter"]
    rows, manifest = issue(served, "SELECT count(*) AS n FROM wide", "branch", allow_row_filters=True)
    assert rows == [{"n": 10}]
    assert manifest["row_filters"] == [{"table": "warehouse.main.a", "filters": ["id < 10"], "claims": {}}]


def test_a_manifest_holds_only_the_claims_that_a_filter_uses_and_no_tagged_value(store):
    with store.reading({"groups": "teller", "id": 7, "p": "3170010001", "email": "x@example.com"}) as reading:
        stated = circumstances(reading, Report(sql="SELECT count(*) FROM a, b"))["row_filters"]
    assert [each["claims"] for each in stated] == [{"id": 7}, {"p": None}]


def build(served, user, **tables):
    served.write_files(
        {"config/tables.yaml": {"tables": {f"warehouse.main.{t}": {"sql": s} for t, s in tables.items()}}}
    )
    return [served.connect(user).call(BuildTable(table=f"warehouse.main.{table}")).rows for table in tables]


def test_a_declared_table_is_not_built_on_a_misused_mask_or_on_some_rows(served):
    with pytest.raises(Refused, match=r"groups by warehouse\.main\.a\.p.*pii\.p"):
        build(served, "clerk", mart="SELECT count(*) AS n FROM a GROUP BY p")
    with pytest.raises(Refused, match="row filter"):
        build(served, "branch", mart="SELECT count(*) AS n FROM wide")
    with pytest.raises(Refused, match="nothing"):
        build(served, "clerk", mart="SELECT nothing FROM a")
    with pytest.raises(Refused, match=r"groups by a masked copy of warehouse\.main\.a\.p"):
        build(served, "clerk", copy="SELECT p AS who FROM a", mart="SELECT count(*) AS n FROM copy GROUP BY who")
    assert build(served, "loader", copy="SELECT p AS who FROM a", mart="SELECT count(*) FROM copy GROUP BY who")[1] > 4


@pytest.mark.parametrize(
    ("write", "allowed", "refused"),
    [
        ("CREATE TABLE c AS SELECT p AS x FROM a", "SELECT count(x) FROM c", "SELECT DISTINCT x FROM c"),
        ("CREATE TABLE c AS SELECT h AS x FROM a", "SELECT DISTINCT x FROM c", "FROM c JOIN b ON x = b.h"),
        ("CREATE TABLE c (x TEXT); INSERT INTO c SELECT p FROM a", "FROM c", "SELECT DISTINCT x FROM c"),
        ("CREATE TABLE c AS SELECT h AS x FROM a; INSERT INTO c VALUES ('3')", "FROM c", "SELECT DISTINCT x FROM c"),
        (
            "CREATE TABLE c AS SELECT h AS x FROM a; INSERT INTO c SELECT h FROM b",
            "SELECT DISTINCT x FROM c",
            "SELECT min(x) FROM c",
        ),
        (
            "CREATE TABLE c AS SELECT id, '' AS x FROM a; UPDATE c SET x = p FROM a WHERE a.id = c.id",
            "FROM c",
            "SELECT DISTINCT x FROM c",
        ),
        (
            "CREATE TABLE c (i INT, x TEXT); MERGE INTO c USING a ON i = id "
            "WHEN NOT MATCHED THEN INSERT VALUES (id, p)",
            "SELECT DISTINCT i FROM c",
            "SELECT DISTINCT x FROM c",
        ),
        ("CREATE TABLE c AS SELECT p FROM a; ALTER TABLE c RENAME p TO x", "FROM c", "SELECT DISTINCT x FROM c"),
        (
            "CREATE TABLE c AS SELECT p FROM a; CREATE OR REPLACE TABLE c AS FROM c",
            "FROM c",
            "SELECT DISTINCT p FROM c",
        ),
        ("CREATE TABLE c AS SELECT sum(amount) AS x FROM a GROUP BY p", "SELECT 1", "SELECT count(*) FROM c"),
        (
            "CREATE TABLE c AS SELECT plain AS x FROM a; DELETE FROM c WHERE x IN (SELECT h FROM b)",
            "SELECT 1",
            "SELECT count(*) FROM c",
        ),
    ],
)
def test_a_stored_mask_stays_a_mask_even_for_one_who_unmasks_its_tag(store, write, allowed, refused):
    store.sql(f"DROP TABLE IF EXISTS c; {write}", "clerk")
    store.restart()
    assert refusals(store, allowed, "loader") == []
    assert "pii." in refusals(store, refused, "loader")[0]
    store.ingest("c", pa.table({"x": ["1"], "p": ["1"]}), "replace")
    assert refusals(store, "SELECT DISTINCT * FROM c", "loader") == []


def test_a_new_project_is_signed_but_not_a_count_of_debtors_by_their_masked_id(tmp_path):
    lines = (f"3171{number:08}000{number % 4},{number}" for number in range(1000))
    write_files(tmp_path, {"debtors.csv": "\n".join(["nik,amount", *lines, ""])})
    for line in ("init . --from debtors.csv", "run"):
        done = run_command(*line.split(), cwd=tmp_path)
        assert done.returncode == 0, done
    sql = "SELECT count(*) AS debtors FROM (SELECT nik FROM debtors GROUP BY nik)"
    write_files(tmp_path, {"config/reports.yaml": {"reports": {"overview": {"sql": sql}}}})
    done = run_command("report", "run", "overview", cwd=tmp_path)
    assert done.returncode == 1 and "pii.national_id" in done.stdout, done
