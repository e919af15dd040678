"""The recipe of docs/deploy.md, run from the files that the page names."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from karhutla_dq.client.connection import connect
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.address import RunFolder
from karhutla_dq_tests.projects import ROOT, run_command
from karhutla_dq_tests.warehouse.test_tls import pems  # noqa: F401
from karhutla_dq_tests.warehouses import wait_until

RECIPE = ROOT / "examples/deploy"
ROLES = ("verifier", "reporter")


def test_the_page_shows_the_files_as_they_are():
    page = (ROOT / "docs/deploy.md").read_text()
    shown = dict(re.findall(r"\(\.\./examples/deploy/(\S+)\):\n\n```\w*\n(.*?)```", page, re.S))
    assert shown and shown == {name: (RECIPE / name).read_text() for name in shown}


def test_every_file_has_an_owner_and_needs_two_approvals_that_nobody_can_bypass():
    assert [line.split()[0] for line in (RECIPE / "project/.github/CODEOWNERS").read_text().splitlines()] == ["*"]
    ruleset = json.loads((RECIPE / "ruleset.json").read_text())
    (review,) = (rule["parameters"] for rule in ruleset["rules"] if rule["type"] == "pull_request")
    assert review["required_approving_review_count"] == 2 and review["require_code_owner_review"]
    assert (ruleset["enforcement"], ruleset["bypass_actors"]) == ("active", [])


@pytest.fixture
def site():
    """Its path is short, as a socket's must be. `start` runs a command until the test ends."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:

        def stop(process):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

        def start(name, *command, **env):
            env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | env
            with Path(folder, f"{name}.log").open("wb") as log:
                process = subprocess.Popen(
                    command, cwd=Path(folder, name), env=env, stdout=log, stderr=log, start_new_session=True
                )
            running.callback(stop, process)
            return process

        yield Path(folder), start


@pytest.mark.timeout(900)
def test_verifier_and_reporter_each_hold_one_token_and_only_verified_data_is_reported(site, pems, monkeypatch):  # noqa: F811
    root, start = site
    for name in ("warehouse", *ROLES):
        shutil.copytree(RECIPE / "project", root / name)
    home = shutil.copytree(RECIPE / "dagster", root / "dagster")
    (home / "sockets").mkdir()
    project = Project(root / "warehouse")
    start("warehouse", RECIPE / "warehouse.sh", pems, "--port=0", "--metrics-port=0")
    url = wait_until(RunFolder(project).find, 120).url
    tokens = {
        user: run_command("token", user, cwd=project.root).stdout.strip() for user in (*ROLES, "loader", "auditor")
    }
    monkeypatch.setenv("KARHUTLA_CA_FILE", str(pems / "authority.pem"))

    dagster = {"DAGSTER_HOME": str(home), "DAGSTER_DISABLE_TELEMETRY": "1"}
    assert start("dagster", "dagster", "instance", "migrate", **dagster).wait() == 0
    careless = {f"KARHUTLA_{role.upper()}_TOKEN": tokens[role] for role in ROLES}
    locations = {}
    for role in ROLES:
        (root / f"{role}.token").write_text(tokens[role])
        command = RECIPE / "code-location.sh", role, root / f"{role}.token"
        locations[role] = start(role, *command, KARHUTLA_URL=url, **dagster, **careless)
    wait_until(lambda: all((home / "sockets" / role).exists() for role in ROLES), 200)

    with (
        connect(project, url=url, token=tokens["loader"]) as loader,
        connect(project, url=url, token=tokens["auditor"]) as auditor,
    ):

        def rows(sql):
            assert daemon.poll() is None, (root / "dagster.log").read_text()[-3000:]
            time.sleep(0.3)
            return [tuple(row.values()) for row in auditor.query(sql).read_all().to_pylist()]

        verdicts = "SELECT run_by, success FROM karhutla_dq_results() ORDER BY validated_at"
        reports = "SELECT identity FROM karhutla_audit() WHERE event = 'report_run'"
        loader.execute("CREATE TABLE accounts AS SELECT 'north' AS branch, -5 AS balance")
        daemon = start("dagster", "dagster-daemon", "run", **dagster)
        assert wait_until(lambda: rows(verdicts), 300) == [("local:verifier", False)]
        assert not rows(reports)
        loader.execute("UPDATE accounts SET balance = 5")
        assert wait_until(lambda: rows(reports), 300) == [("local:reporter",)]
        assert rows(verdicts) == [("local:verifier", False), ("local:verifier", True)]

    for role, process in locations.items():
        if sys.platform == "linux":
            environment = Path(f"/proc/{process.pid}/environ").read_text()
            assert [user for user, token in tokens.items() if token in environment] == [role]
        assert not [path for name in ("keys", "tokens", "*.duckdb") for path in (root / role).glob(f".karhutla/{name}")]
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert not [user for user, token in tokens.items() if token.encode() in stored]
