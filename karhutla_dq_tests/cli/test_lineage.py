import hashlib
import json
from datetime import UTC, datetime

import click

from karhutla_dq.cli.output.chain import chain_lines
from karhutla_dq.protocol.lineage import ChainTable
from karhutla_dq_tests.projects import rule, run_command, suite, write_files

LOANS = "warehouse.main.loans"
UNIQUE = rule("column_values_to_be_unique", {"name": "id_unique"}, column="id")
PRESENT = rule("column_values_to_not_be_null", column="id")
ROWS = "id,amt\n1,100\n2,200\n2,200\n"


def test_lineage_marks_the_first_broken_link_and_the_signed_report_keeps_the_chain(warehouse):
    report = {"sql": "FROM mart WHERE total > $least", "requires": [LOANS]}
    served = warehouse(
        {
            "loans.csv": ROWS,
            f"suites/{LOANS}.json": suite(PRESENT, UNIQUE),
            "suites/warehouse.main.mart.json": suite(rule("column_values_to_not_be_null", column="total")),
            "config/project.yaml": {"timezone": "UTC"},
            "config/tables.yaml": {
                "tables": {
                    LOANS: {"file": "loans.csv"},
                    "warehouse.main.mart": {"sql": "SELECT sum(amt)::BIGINT AS total FROM loans"},
                }
            },
            "config/reports.yaml": {"reports": {"r": report | {"parameters": {"least": {"type": "integer"}}}}},
        }
    )

    def run(line):
        done = run_command(*line.split(), cwd=served.root)
        return done.returncode, done.stdout + done.stderr

    assert run("run loans")[0] == 1
    status, said = run("lineage r --param least=1")
    assert status == 1 and said.count("<== first broken link") == 1, said
    assert f"{LOANS}: failed_critical  <== first broken link" in said
    assert said.count(hashlib.sha256(ROWS.encode()).hexdigest()) == 1 and ": see above" in said
    for command in ("gate", "lineage"):
        status, said = run(f"{command} r --param least=many")
        assert status == 2 and "Parameter least cannot have that value" in said

    write_files(served.root, {f"suites/{LOANS}.json": suite(PRESENT)})
    assert run("run mart")[0] == 0
    status, said = run("lineage r --format json")
    assert status == 0 and [each["table"] for each in json.loads(said)["chain"]].count(LOANS) == 1
    tree = run("lineage r")[1].partition("\n\n")[0]
    assert "> SELECT sum(amt)::BIGINT AS total FROM loans" in tree
    assert "id_unique failed on these same contents, and was since removed" in tree
    assert run("report run r --param least=1")[0] == run("report fetch r --into signed")[0] == 0
    status, said = run("report verify signed")
    assert status == 0 and tree in said


def table(name, *inputs, proved=True, **facts):
    links = [{"table": f"w.m.{each}", "snapshot_id": each, "kind": "built", "proved": proved} for each in inputs]
    known = {"snapshot_id": name, "direct": name == "top", "current": True, "binding": "write_log", "links": links}
    return ChainTable.model_validate({"table": f"w.m.{name}"} | known | facts)


def drawn(*chain):
    return [click.unstyle(line) for line in chain_lines("r", chain)]


def test_text_from_files_and_names_cannot_drive_the_terminal_or_forge_a_line():
    odd = "a\x1b]0;title\x07\r\u202e\nforged"
    load = {"id": "1", "kind": "file", "by": odd, "sql": odd, "files": [{"name": odd, "size": 1}], "tied_out": [odd]}
    lifted = {"suite": odd, "rule": odd, "validation_id": odd, "since": "removed"}
    lines = drawn(table("top", load=load | {"options": {"read": odd}}, lifted_failures=[lifted]))
    assert all(line.isprintable() and not line.lstrip().startswith("forged") for line in lines)


def test_many_days_are_summed_up_and_their_gaps_show():
    loaded = {"id": "1", "kind": "file", "by": "local:loader", "at": datetime(2024, 2, 1, tzinfo=UTC), "rows": 10}
    days = [loaded | {"day": f"2024-01-{day:02}", "files": [{"name": "f", "size": 100}]} for day in range(1, 32)]
    text = "\n".join(drawn(table("top", days=days[:9] + days[10:])))
    assert "30 days loaded: 2024-01-01..2024-01-09, 2024-01-11..2024-01-31" in text
    assert "300 rows" in text and "30 files, 3,000 bytes" in text and text.count("\n") < 10


def test_what_is_only_declared_is_called_so():
    text = "\n".join(drawn(table("top", "lake", proved=False), table("lake", binding="fingerprint")))
    assert "built from w.m.lake (declared, not proved)" in text and "Who wrote it, and from what, is not proved" in text


def test_a_splits_source_is_not_simply_called_verified_when_rows_were_set_aside():
    cited = {"validation_id": "v", "suite": "s", "run_by": "local:verifier", "validated_at": "2024-01-01T00:00:00Z"}
    links = [{"table": "w.m.raw", "snapshot_id": "raw", "kind": kind, "proved": True} for kind in ("split", "rule")]
    split = {"id": "1", "kind": "split", "rows": 100, "set_aside": 3}
    lines = drawn(table("top", load=split, links=links), table("raw", validations=[cited]))
    assert [line.strip() for line in lines if "w.m.raw" in line] == [
        "`- split from w.m.raw: verified, but for the rows set aside"
    ]
    assert any("3 of 100 rows set aside" in line for line in lines)


def test_a_deep_chain_with_shared_inputs_and_a_cycle_prints_each_table_once():
    names = ["top", *(f"t{n}" for n in range(1500))]
    lines = drawn(*(table(name, *names[n + 1 : n + 3], "top") for n, name in enumerate(names)))
    assert sum("Snapshot" in line for line in lines) == len(names)
    assert max(map(len, lines)) < 200
