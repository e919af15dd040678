"""Editing checkpoints. Running them needs Dagster: see test_browser.py."""

import hashlib
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from karhutla_dq.project.checkpoints import read_checkpoint
from karhutla_dq_tests.console.consoles import ACCOUNTS, API, BRANCHES, NIGHTLY, console_of

WRITTEN = f"""\
# Agreed with the treasury.
validations:
  - table: {BRANCHES}  # the small one
"""


@pytest.fixture
def file(console):
    console.warehouse.write_files({"config/checkpoints/nightly.yaml": WRITTEN})
    path = console.warehouse.root / "config/checkpoints/nightly.yaml"
    yield path
    for each in path.parent.iterdir():
        each.unlink()


def test_each_change_reaches_the_file_and_the_audit_trail(console, file):
    created = console.ask("POST", API, {"name": "audited", **NIGHTLY})
    assert (created.status_code, created.headers["Location"]) == (201, f"{API}/audited")
    assert [each["name"] for each in console.ask("GET", API, user="reporter").json()] == ["audited", "nightly"]
    assert console.ask("PUT", f"{API}/audited", created.json() | {"reports": ["codes"]}).status_code == 200
    schedule = {"cron": "0 6 * * *", "timezone": "Asia/Jakarta"}
    assert console.ask("PUT", f"{API}/audited/schedule", schedule).json() == schedule
    saved = read_checkpoint(console.warehouse.project, "audited")
    assert (saved.reports, str(saved.schedule.timezone)) == (("codes",), "Asia/Jakarta")
    assert console.ask("DELETE", f"{API}/audited/schedule").status_code == 204
    assert console.ask("GET", f"{API}/audited").json()["schedule"] is None
    last = file.with_stem("audited")
    digest = hashlib.sha256(last.read_bytes()).hexdigest()
    assert last.stat().st_mode == file.stat().st_mode
    assert console.ask("DELETE", f"{API}/audited").status_code == 204
    assert console.ask("GET", f"{API}/audited").status_code == 404
    sql = "SELECT identity, facts FROM karhutla_audit() WHERE event = 'checkpoint' AND facts LIKE '%audited%'"
    events = console.warehouse.connect("operator").query(f"{sql} ORDER BY occurred_at").read_all().to_pydict()
    assert set(events["identity"]) == {"local:operator"}
    assert [json.loads(facts)["change"] for facts in events["facts"]] == ["create", "edit", "edit", "edit", "delete"]
    assert json.loads(events["facts"][-1])["sha256"] == digest


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "", {"name": "other", **NIGHTLY}),
        ("PUT", "/nightly", NIGHTLY | {"description": "mine"}),
        ("DELETE", "/nightly", None),
        ("PUT", "/nightly/schedule", {"cron": "@daily"}),
        ("DELETE", "/nightly/schedule", None),
        ("POST", "/nightly/run", None),
        ("POST", "/nightly/run-subset", {"batch_definition_ids": ["north"]}),
    ],
)
def test_only_an_operator_changes_or_runs_anything(console, file, method, path, body):
    reply = console.ask(method, API + path, body, user="verifier")
    assert reply.status_code == 403 and "role operator" in reply.json()["detail"]
    assert (file.read_text(), len(list(file.parent.iterdir()))) == (WRITTEN, 1)


@pytest.mark.parametrize(
    ("body", "code", "cause"),
    [
        ({"name": "../policy"}, 422, "cannot be a checkpoint's name"),
        ({"name": "x\n"}, 422, "cannot be a checkpoint's name"),
        ({"name": "Nightly"}, 409, "already"),
        ({"validations": []}, 422, "validations: give at least 1"),
        ({"validations": [{"table": None, "suite": "checks"}]}, 422, "name the table"),
        ({"validations": [{"table": "a.b.c.d"}]}, 422, "not a table name"),
        ({"validations": [{"table": "warehouse.main.nowhere"}]}, 422, "no suite"),
        ({"validations": [{"table": ACCOUNTS, "suite": "cheks"}]}, 422, "Did you mean 'checks'"),
        ({"reports": ["total"]}, 422, "Did you mean 'totals'"),
        ({"schedul": None}, 422, "Did you mean 'schedule'"),
        ({"schedule": {"cron": "0 25 * * *"}}, 422, "no hour"),
        ({"schedule": {"cron": "@daily", "timezone": "../../etc/passwd"}}, 422, "timezone"),
        ({"schedule": {"cron": "@daily", "timezone": "Asia"}}, 422, "timezone"),
        ({"schedule": {"cron": "@daily", "timezone": "WIB"}}, 422, "as in Asia/Jakarta"),
    ],
)
def test_a_wrong_checkpoint_is_refused_with_its_cause_and_writes_nothing(console, file, body, code, cause):
    reply = console.ask("POST", API, {"name": "new", **NIGHTLY} | body)
    assert (reply.status_code, cause in reply.json()["detail"]) == (code, True), reply.text
    assert list(file.parent.iterdir()) == [file]


def test_a_body_of_over_a_mebibyte_is_refused(console):
    assert console.ask("POST", API, {"name": "long", "description": "x" * 2**20, **NIGHTLY}).status_code == 413


def test_a_path_cannot_leave_the_checkpoints_folder(console, file):
    for name in ("..%2Freports", "%2E%2E", "..%5Creports", "nightly%00"):
        assert console.ask("DELETE", f"{API}/{name}").status_code == 404
    assert (console.warehouse.root / "config/reports.yaml").exists() and file.exists()


@settings(max_examples=25)
@given(st.sampled_from(["no", "12:30", "2024-01-01", "a: b\n#c", "${HOME}", "\x85"]) | st.text(min_size=1))
def test_any_description_is_read_back_as_it_was_sent(console, description):
    console.warehouse.write_files({"config/checkpoints/any.yaml": WRITTEN})
    reply = console.ask("PUT", f"{API}/any", NIGHTLY | {"description": description})
    (console.warehouse.root / "config/checkpoints/any.yaml").unlink()
    assert reply.json().get("description") == description


def test_an_edit_keeps_the_comments(console, file):
    console.ask("PUT", f"{API}/nightly/schedule", {"cron": "0 6 * * *"})
    assert file.read_text() == WRITTEN + "schedule:\n  cron: 0 6 * * *\n"


def test_of_several_edits_to_one_version_only_one_is_saved(console, file):
    seen = {"If-Match": console.ask("GET", f"{API}/nightly").headers["ETag"]}

    def edit(text):
        return console.ask("PUT", f"{API}/nightly", NIGHTLY | {"description": text}, **seen).status_code

    with ThreadPoolExecutor(4) as pool:
        codes = dict(zip(pool.map(edit, "abcd"), "abcd", strict=True))
    assert set(codes) == {200, 412}
    assert read_checkpoint(console.warehouse.project, "nightly").description == codes[200]
    assert console.ask("DELETE", f"{API}/nightly", **seen).status_code == 412


def test_a_broken_file_is_listed_with_its_cause_and_can_be_replaced(console, file):
    file.write_text("validation: []")
    assert "Did you mean 'validations'" in console.ask("GET", API).json()[0]["problem"]
    assert "Did you mean" in console.text("/checkpoints") and "Did you mean" in console.text("/checkpoints/nightly")
    assert console.ask("PUT", f"{API}/nightly", NIGHTLY).status_code == 200


@pytest.mark.parametrize("batches", [["south"], ["2024-01-01"], ["north; DROP"], [""], []])
def test_a_subset_that_the_tables_lack_is_refused_before_dagster_is_asked(console, file, batches):
    assert console.ask("POST", f"{API}/nightly/run-subset", {"batch_definition_ids": batches}).status_code == 422


def test_without_dagster_a_run_says_what_is_missing(console, file):
    reply = console.ask("POST", f"{API}/nightly/run")
    assert reply.status_code == 503 and "karhutla-dq dev" in reply.json()["detail"]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with console_of(console.warehouse, f"http://127.0.0.1:{closed.getsockname()[1]}") as other:
            assert "cannot be reached" in other.ask("POST", f"{API}/nightly/run").json()["detail"]
            assert all(words in other.text("/checkpoints") for words in ("cannot be reached", "nightly"))


def test_the_api_describes_itself_with_no_outside_address(console):
    paths = console.ask("GET", "/openapi.json").json()["paths"]
    assert {f"{API}/{{name}}/run", f"{API}/{{name}}/run-subset"} < set(paths)
    assert "batch_definition_ids" in console.text("/docs")
    assert "://" not in console.ask("GET", "/docs").text
