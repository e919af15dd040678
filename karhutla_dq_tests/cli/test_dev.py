"""Dagster's real UI, in a real browser."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from karhutla_dq.cli.demo import PARTS
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.address import RunFolder
from karhutla_dq_tests.projects import ROOT, needs, run_command
from karhutla_dq_tests.warehouses import wait_until

OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
PATIENCE = 120_000


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.delenv("DAGSTER_HOME", raising=False)
    for part in PARTS:
        shutil.copytree(ROOT / part, tmp_path / "example" / part)
    return tmp_path / "example"


@contextmanager
def page_at(url):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(base_url=url, viewport={"width": 1500, "height": 900})
        page.set_default_timeout(PATIENCE)
        page.route(lambda address: not address.startswith(f"{url}/"), lambda route: route.abort())
        yield page
        browser.close()


def working_in(folder):
    """The processes whose current folder this is."""
    return [link.parent.name for link in Path("/proc").glob("[0-9]*/cwd") if os.path.realpath(link) == str(folder)]


def test_materialize_all_shows_the_failed_check_and_ctrl_c_leaves_nothing_running(example, tmp_path):
    needs(shutil.which("chromium"), "Chromium")
    markup = r"Gusts *under* <b>120</b>, as in ^\d+_[a](b)_$"
    weather = example / "suites/warehouse.main.weather.json"
    suite = json.loads(weather.read_text())
    next(rule for rule in suite["expectations"] if rule["meta"]["name"] == "wind_speed_plausible")["description"] = (
        markup
    )
    weather.write_text(json.dumps(suite))
    command = [sys.executable, "-m", "karhutla_dq", "dev", "--port=0", "--project", example]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as dev:
        try:
            announced = dev.stdout.readline()
            assert announced.startswith("Dagster"), dev.stderr.read()
            with page_at(announced.split()[1]) as page:
                page.goto("/asset-groups")
                page.get_by_role("button", name="Materialize all").click()
                expect(page.get_by_text("8 / 9 Passed")).to_be_visible(timeout=PATIENCE)
                wait_until(lambda: list(example.glob(".karhutla/archive/reports/carrier_punctuality/*/*.sig")), 90)
                page.goto("/assets/warehouse/main/weather?view=checks&checkDetail=wind_speed_plausible")
                expect(page.get_by_text(re.compile(r"1 of 2,010 rows")).first).to_be_visible(timeout=PATIENCE)
                expect(page.get_by_text("Failed", exact=True).first).to_be_visible(timeout=PATIENCE)
                expect(page.get_by_text(markup)).to_be_visible()
                page.screenshot(path=tmp_path / "failed-check.png")
            assert not (example / ".karhutla/archive/reports/weather_delays").exists()
        finally:
            dev.send_signal(signal.SIGINT)
            _, errors = dev.communicate(timeout=90)
    assert dev.returncode == 0
    assert "Traceback" not in errors
    assert RunFolder(Project(example)).find() is None
    wait_until(lambda: not working_in(example), 10)
    assert not list(example.glob(".karhutla/dagster/logs/event.log*"))  # where telemetry would wait to be sent


def test_a_port_in_use_gets_one_message_and_starts_nothing(example):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = run_command("dev", "--port", port, cwd=example)
    assert done.returncode == 2
    assert f"Port {port} is in use" in done.stderr
    assert not (example / ".karhutla").exists()


def test_when_dagster_cannot_start_dev_says_why_and_stops_the_warehouse(example):
    (example / "workspace.yaml").write_text("load_form: []")
    done = run_command("dev", "--port=0", cwd=example, timeout=90)
    assert done.returncode == 2
    assert "load_form" in done.stderr
    assert RunFolder(Project(example)).find() is None
