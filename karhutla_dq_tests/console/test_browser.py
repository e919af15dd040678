"""The console in Chromium, and with the real Dagster behind `dev`."""

import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from karhutla_dq.project.checkpoints import read_checkpoint
from karhutla_dq_tests.console.consoles import API, BRANCHES, FILES, NIGHTLY, PATIENCE, browser_page, http_to, load
from karhutla_dq_tests.orchestration.daemon import SETTINGS


def seen(locator):
    expect(locator).to_be_visible(timeout=PATIENCE)


@contextmanager
def other_site():
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_visitor_walks_from_a_blocked_report_to_its_rule_and_another_port_can_change_nothing(console):
    token, project = console.warehouse.token("operator"), console.warehouse.project
    console.ask("POST", API, {"name": "kept", **NIGHTLY})
    with other_site() as elsewhere, browser_page(console.url, elsewhere) as page:
        page.goto("/")
        page.get_by_label("Token").fill("kdq_wrong")
        page.get_by_role("button", name="Sign in").click()
        seen(page.get_by_text("The token is unknown or revoked"))
        page.goto(f"/#token={token}")
        seen(page.get_by_role("heading", name="1 of 2 reports cannot go out"))
        assert page.url == f"{console.url}/"
        assert token not in page.evaluate("document.cookie + JSON.stringify(localStorage)")
        page.get_by_label("Find a table").fill("bran")
        expect(page.locator("[data-table]:visible")).to_have_count(1, timeout=PATIENCE)

        page.get_by_role("link", name="totals").click()
        seen(page.get_by_role("heading", name="It cannot go out"))
        page.get_by_role("link", name="in_credit").click()
        expect(page.locator("tr:target")).to_contain_text(
            re.compile(r"1 of 2 rows.*Failing since", re.S), timeout=PATIENCE
        )

        # To the browser this is the same site, so it sends the cookie.
        page.goto(f"{elsewhere}/")
        page.set_content(f'<form method="post" action="{console.url}{API}/kept/run"><button>Win</button></form>')
        page.get_by_role("button").click()
        seen(page.get_by_text("did not come from the console's own page"))
        assert read_checkpoint(project, "kept")

        page.goto("/")
        page.get_by_role("button", name="Sign out").click()
        seen(page.get_by_role("heading", name="Sign in"))
    console.ask("DELETE", f"{API}/kept")


@pytest.mark.timeout(600)
def test_an_operator_creates_runs_and_deletes_a_checkpoint(warehouse, monkeypatch, tmp_path):
    monkeypatch.delenv("DAGSTER_HOME", raising=False)
    # Nothing here is the sensors' work, so they may as well leave the processor alone.
    bank = load(warehouse(FILES | {"config/project.yaml": {"sensor_interval": "1h"}}))
    bank.write_files({".karhutla/dagster/dagster.yaml": SETTINGS})
    command = [sys.executable, "-m", "karhutla_dq", "dev", "--port=0", "--project", bank.root]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as dev:
        try:
            assert dev.stdout.readline().startswith("Dagster"), dev.stderr.read()
            link = dev.stdout.readline().split()[1]
            url, _, token = link.partition("/#token=")
            with browser_page(url) as page, http_to(url) as http:
                http.headers["Authorization"] = f"Bearer {token}"
                page.on("dialog", lambda dialog: dialog.accept())
                page.goto(link)
                page.get_by_role("link", name="Checkpoints").click()
                page.get_by_role("link", name="New checkpoint").click()
                page.get_by_label("Name").fill("month-end")
                page.get_by_label("Table").fill(BRANCHES)
                page.get_by_label("codes").check()
                page.get_by_label("Schedule").fill("0 6 31 2 *")
                page.get_by_role("button", name="Create").click()
                seen(page.get_by_text("no such day ever comes"))
                page.get_by_label("Schedule").fill("0 6 29 2 *")
                page.get_by_role("button", name="Create").click()
                page.get_by_role("button", name="Run now").click()
                seen(page.locator("#runs .badge"))

                subset = http.post(f"{API}/month-end/run-subset", json={"batch_definition_ids": ["north"]})
                assert subset.status_code == 202 and subset.json()["status"] in ("pending", "claimed")
                page.reload()  # It stops looking once the runs that it knows of have ended.
                expect(page.locator("#runs .good")).to_have_count(2, timeout=PATIENCE)
                page.screenshot(path=tmp_path / "checkpoint.png", full_page=True)
                polled = http.get(subset.headers["Location"]).json()
                assert (polled["status"], polled["batches"], polled["launched_by"]) == (
                    "success",
                    "north",
                    "local:operator",
                )
                assert "Released" in http.get("/reports/codes").text
                bank.connect("loader").execute("INSERT INTO branches VALUES (NULL)")
                failing = http.post(f"{API}/month-end/run").headers["Location"]
                page.reload()
                expect(page.get_by_role("link", name="See why in Dagster")).to_be_visible(timeout=PATIENCE)
                assert http.get(failing).json()["status"] == "failed"
                page.goto("/checkpoints")
                seen(page.get_by_text(re.compile(r"next (29 Feb|today)")))
                page.screenshot(path=tmp_path / "checkpoints.png", full_page=True)

                page.get_by_role("link", name="month-end").click()
                page.get_by_role("button", name="Delete").click()
                seen(page.get_by_text("There are no checkpoints yet"))
                statuses = [run["status"] for run in http.get(f"{API}/month-end/runs").json()]
                assert statuses == ["failed", "success", "success"]
                assert "Its history stays" in http.get("/checkpoints/month-end").text
        finally:
            dev.send_signal(signal.SIGINT)
            _, errors = dev.communicate(timeout=120)
    assert dev.returncode == 0 and "Traceback" not in errors
    batches = bank.connect("operator").query("SELECT batch FROM karhutla_dq_ledger() WHERE batch IS NOT NULL")
    assert batches.read_all().to_pylist() == [{"batch": "north"}]
