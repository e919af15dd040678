"""Checkpoints' runs and schedules, in a real Dagster behind a login. It has no daemon, so what is launched waits."""

import os
import re
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress

import dagster as dg
import httpx
import pytest
from dagster._core.test_utils import create_run_for_test
from playwright.sync_api import expect

from karhutla_dq.client.checkpoints import run_checkpoint
from karhutla_dq.client.client import Client
from karhutla_dq.console.dagster_api import DagsterApi
from karhutla_dq.errors import ConfigError
from karhutla_dq.orchestration.dev import free_port
from karhutla_dq.project.checkpoints import BATCHES_TAG, CHECKPOINT_TAG, read_checkpoint
from karhutla_dq_tests.console.consoles import API, PATIENCE, browser_page, console_of
from karhutla_dq_tests.console.proxies import proxy_to
from karhutla_dq_tests.console.test_states import row, words
from karhutla_dq_tests.orchestration.branch import BAD_SALE, BRANCH, SALES, load
from karhutla_dq_tests.orchestration.daemon import SETTINGS
from karhutla_dq_tests.projects import write_files
from karhutla_dq_tests.warehouses import wait_until

LOGIN = {"Authorization": "Bearer s3cret", "X-Client": "console"}
SCHEDULED = {"validations": [{"table": SALES}], "schedule": {"cron": "@daily"}}
Status = dg.DagsterRunStatus


@pytest.fixture(scope="module")
def console(module_warehouse, tmp_path_factory):
    bank = module_warehouse(BRANCH | {f"config/checkpoints/{name}.yaml": SCHEDULED for name in ("daily", "reused")})
    load(bank).execute(f"{BAD_SALE}, ('2024-03-01 05:00:00+00', 'north', -1)")
    home, port = write_files(tmp_path_factory.mktemp("home"), {"dagster.yaml": SETTINGS}), free_port(0)
    command = [sys.executable, "-m", "dagster_webserver", "-p", str(port), "-m", "karhutla_dq.definitions"]
    environment = os.environ | {"DAGSTER_HOME": str(home), "DAGSTER_DISABLE_TELEMETRY": "1"}
    with dg.DagsterInstance.from_config(str(home)) as instance, (home / "log").open("wb") as log:
        ui = subprocess.Popen(command, cwd=bank.root, env=environment, stdout=log, stderr=log, start_new_session=True)
        try:
            wait_until(lambda: ui.poll() is not None or b"Serving dagster" in (home / "log").read_bytes(), 200)
            with proxy_to(f"http://127.0.0.1:{port}", login=LOGIN) as proxy, pytest.MonkeyPatch.context() as patch:
                wait_until(lambda: answers(port))
                patch.setenv("KARHUTLA_DAGSTER_HEADERS", "\n".join(map(": ".join, LOGIN.items())))
                with console_of(bank, proxy.url) as console:
                    console.instance, console.proxy = instance, proxy
                    yield console
        finally:
            os.killpg(ui.pid, signal.SIGKILL)
            ui.wait()


def answers(port):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/server_info", trust_env=False).is_success


def has_run(console, name, status, **tags):
    tags |= {CHECKPOINT_TAG: name}
    create_run_for_test(console.instance, f"checkpoint_{name}", str(uuid.uuid4()), status=status, tags=tags)


def listed(console, name):
    return row(
        console.text("/checkpoints").replace("None yet", '<b class="badge idle">None yet'), f'data-checkpoint="{name}"'
    )


@pytest.mark.parametrize("header", ["", "Authorization: Bearer wrong"])
def test_without_the_right_header_the_page_names_the_variable_and_follows_no_redirect(console, monkeypatch, header):
    monkeypatch.setenv("KARHUTLA_DAGSTER_HEADERS", header)
    with console_of(console.warehouse, console.proxy.url) as other:
        page = other.text("/checkpoints")
    assert "asks for a login" in page and "KARHUTLA_DAGSTER_HEADERS" in page and "Bearer" not in page
    assert set(console.proxy.paths) == {"/graphql"}


@pytest.mark.parametrize(("header", "cause"), [("s3cret", "one header a line"), ("A: s3cret", "in the clear")])
def test_a_header_that_is_malformed_or_would_travel_in_the_clear_is_refused_at_the_start(monkeypatch, header, cause):
    monkeypatch.setenv("KARHUTLA_DAGSTER_HEADERS", header)
    with pytest.raises(ConfigError, match=cause) as refusal:
        DagsterApi("http://dagster.invalid")
    assert "s3cret" not in str(refusal.value)


def test_the_list_gives_the_last_whole_run_and_each_failed_day_and_the_runs_go_on_over_pages(console):
    has_run(console, "daily", Status.FAILURE)
    for day in range(1, 22):
        has_run(
            console, "daily", Status.SUCCESS, **{BATCHES_TAG if day % 2 else "dagster/partition": f"2024-03-{day:02}"}
        )
    with Client(console.warehouse.root) as client:
        list(run_checkpoint(client, read_checkpoint(client.project, "daily"), ["2024-03-01..2024-03-03"]))
    badge, said = listed(console, "daily")
    assert badge == "Failed" and "Failed batches: 2024-03-01, 2024-03-03" in said
    page = console.text("/checkpoints/daily")
    assert [row(page, f'data-batch="2024-03-0{day}"')[0] for day in (1, 2, 3)] == ["Failed", "Passed", "Failed"]
    older = console.text("/checkpoints/daily" + re.search(r'href="(\?before=[^"]+)">Older runs', page)[1])
    assert (page.count("in Dagster</a>"), older.count("in Dagster</a>")) == (20, 2)
    assert "See why" in older and "Older runs" not in older


def test_a_form_is_saved_before_it_runs_and_a_cancelled_run_says_so(console):
    with browser_page(console.url) as page:
        page.goto(f"/checkpoints/close-of-day#token={console.warehouse.token('operator')}")
        page.get_by_label("takings").uncheck()
        page.get_by_role("button", name="Run now").click()
        expect(page.get_by_text("changes that are not saved")).to_be_visible(timeout=PATIENCE)
        assert console.ask("GET", f"{API}/close-of-day/runs").json() == []
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_text("Saved.", exact=True)).to_be_in_viewport(timeout=PATIENCE)
        page.get_by_role("button", name="Run now").click()
        expect(page.locator("#runs .badge")).to_have_text("Queued", timeout=PATIENCE)
        console.instance.report_run_canceled(console.instance.get_runs(limit=1)[0])
        expect(page.locator("#runs .badge")).to_have_text("Cancelled", timeout=PATIENCE)
    (run,) = console.ask("GET", f"{API}/close-of-day/runs").json()
    assert (run["status"], run["cancelled"]) == ("failed", True)


def test_a_deleted_checkpoint_keeps_a_link_and_a_new_one_of_its_name_starts_afresh(console):
    has_run(console, "reused", Status.SUCCESS)
    ask = DagsterApi(console.proxy.url).ask
    (ours,) = ask("{ repositoriesOrError { ... on RepositoryConnection { nodes { schedules { id name } } } } }")[
        "nodes"
    ]
    (schedule,) = (each["id"] for each in ours["schedules"] if "reused" in each["name"])
    ask("mutation($id: String) { stopRunningSchedule(id: $id) { __typename } }", id=schedule)
    badge, said = listed(console, "reused")
    assert badge == "Passed" and "Turned off" in said
    console.ask("DELETE", f"{API}/reused")
    assert 'Deleted, with their history: <a href="/checkpoints/reused">' in console.text("/checkpoints")
    created = time.time()
    console.ask("POST", API, {"name": "reused", **SCHEDULED})
    wait_until(lambda: time.sleep(0.5) or "next " in words(console.text("/checkpoints").partition('"reused"')[2]), 120)
    assert listed(console, "reused")[0] == "None yet"
    (state,) = (each for each in console.instance.all_instigator_state() if "reused" in each.instigator_name)
    assert state.instigator_data.start_timestamp > created  # So it launches no tick from before.
    assert "Of a deleted checkpoint" in console.text("/checkpoints/reused")
