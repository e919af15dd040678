"""A copy of production never signs as production."""

import json
import shutil
import subprocess

import pytest

from karhutla_dq.client.reports import run_report
from karhutla_dq.errors import ConfigError
from karhutla_dq.project.archive import local_folder
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.evidence import verify_report
from karhutla_dq.protocol.keys import Keys
from karhutla_dq.warehouse.core.archive.inspection import inspect_archive
from karhutla_dq.warehouse.core.reports.circumstances import git_state
from karhutla_dq.warehouse.server.backup import restore
from karhutla_dq_tests.projects import run_command, write_files
from karhutla_dq_tests.warehouses import Warehouse

REPORT = {"config/reports.yaml": {"reports": {"r": {"sql": "FROM t"}}}}


def named(**settings):
    return {"config/project.yaml": {"dq_max_age": 0, **settings}}


def issue(served):
    return local_folder(served.project, run_report(served.connect("reporter"), "r").location)


def test_productions_backup_restored_as_uat_signs_with_a_key_of_its_own(warehouse, tmp_path):
    production = warehouse(REPORT | named(environment="production"))
    production.connect("loader").execute("CREATE TABLE t AS SELECT 300 AS total")
    real, keys = issue(production), Keys(production.project.state)
    assert run_command("backup", tmp_path / "backup", cwd=production.root).returncode == 0

    done = run_command(
        "restore", tmp_path / "backup", cwd=write_files(tmp_path / "uat", REPORT | named(environment="uat"))
    )
    assert done.returncode == 0 and "sign with a new one" in done.stdout, done
    assert not list((tmp_path / "uat/.karhutla/keys").glob("signing*"))
    uat = Warehouse(tmp_path / "uat", ()).start()
    try:
        uat.connect("loader").execute("UPDATE t SET total = 1")
        edited = issue(uat)
    finally:
        uat.stop()
    assert verify_report(real, keys.trusted()) and not verify_report(edited, keys.trusted())
    assert json.loads((edited / "manifest.json").read_text())["environment"] == "uat"
    found = inspect_archive(uat.project)
    assert (found.problems, found.reports) == ([], 2)

    again = Project(write_files(tmp_path / "again", named(environment="production")))
    assert restore(again, tmp_path / "backup").has_key and Keys(again.state).signer().id == keys.signer().id


def test_a_report_issued_while_the_project_was_named_otherwise_is_not_its_own(warehouse):
    served = warehouse(REPORT | named())
    served.connect("loader").execute("CREATE TABLE t AS SELECT 300 AS total")
    unnamed = issue(served)
    served.write_files(named(environment="uat"))
    trial = issue(served)
    served.write_files(named(environment="production"))
    assert run_command("report", "verify", unnamed, cwd=served.root).returncode == 0
    done = run_command("report", "verify", trial, cwd=served.root)
    assert done.returncode == 1 and "issued by the environment uat" in done.stdout, done


def test_each_environment_and_tenant_of_a_copied_folder_has_its_own_key(tmp_path):
    def key(folder, **settings):
        return Keys(write_files(tmp_path / folder, named(**settings)) / ".karhutla").signer().id

    names = [{}, {"environment": "a"}, {"tenant": "a"}, {"environment": "a", "tenant": "b"}, {"environment": "b"}]
    original = key("original")
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    ids = [key("copy", **settings) for settings in names]
    assert ids[0] == original and len(set(ids)) == len(names)
    assert [key("copy", **settings) for settings in names] == ids


def test_a_warehouse_that_starts_to_name_its_environment_may_keep_its_key_once(tmp_path):
    keys = Keys(tmp_path / ".karhutla")
    original = keys.signer().id
    write_files(tmp_path, named(environment="production"))
    assert keys.signer().id != original
    assert keys.adopt().id == keys.signer().id == original
    write_files(tmp_path, named(environment="uat"))
    with pytest.raises(ConfigError, match="never changes its owner"):
        keys.adopt()


def test_the_commit_is_stated_with_whether_the_project_differs_from_it(tmp_path):
    def git(*arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout.strip()

    write_files(tmp_path, REPORT)
    git("init")
    assert git_state(tmp_path) is None
    git("add", ".")
    git("commit", "-m", "Start")
    write_files(tmp_path, {".karhutla/state": ""})
    assert git_state(tmp_path) == {"commit": git("rev-parse", "HEAD"), "dirty": False}
    write_files(tmp_path, named(environment="uat"))
    assert git_state(tmp_path)["dirty"]
    write_files(tmp_path, {".git/info/exclude": "project.yaml"})
    assert git_state(tmp_path)["dirty"]
