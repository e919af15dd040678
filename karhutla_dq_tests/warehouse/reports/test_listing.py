"""Which run is the newest, whatever happened to the archive, the keys or the clock."""

import json
import shutil

import pytest

from karhutla_dq.client.reports import fetch_report, list_reports
from karhutla_dq.protocol import evidence
from karhutla_dq.protocol.keys import Keys
from karhutla_dq.warehouse.core.access.caller import Caller
from karhutla_dq.warehouse.core.archive.audit_trail import Audit
from karhutla_dq.warehouse.core.archive.inspection import inspect_archive
from karhutla_dq.warehouse.core.archive.store import open_archive
from karhutla_dq_tests.projects import run_command
from karhutla_dq_tests.warehouse.bank import refusal

DAMAGE = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:100]),
    "not an object": lambda path: path.write_text("[]"),
    "another issuer": lambda path: path.write_text(path.read_text().replace("local:reporter", "local:colleague")),
    "deleted": lambda path: path.unlink(),
    "folder deleted": lambda path: shutil.rmtree(path.parent),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_run_is_listed_as_damaged_and_no_older_one_passes_for_the_newest(bank, tmp_path, damage):
    bank.publish()
    older, run = bank.run(), bank.run()
    DAMAGE[damage](bank.archive / run["location"] / "manifest.json")
    first, second = list_reports(bank["reporter"], "totals", 2)
    assert (first["report_id"], second["report_id"]) == (run["report_id"], older["report_id"])
    assert "manifest.json" in first["damaged"] and "damaged" not in second
    assert list_reports(bank["colleague"], "totals") == []
    assert "is damaged" in refusal(fetch_report, bank["reporter"], "totals", run["report_id"], tmp_path / "a").reason
    if damage == "deleted":
        assert f"{run['report_id']}  DAMAGED" in run_command("report", "list", cwd=bank.root).stdout
        assert "is damaged" in run_command("report", "fetch", "totals", cwd=bank.root).stderr


def test_a_run_from_a_clock_that_ran_ahead_does_not_stay_the_newest(new_bank):
    bank = new_bank()
    bank.publish()
    model, project = bank.run(), bank.warehouse.project
    bank.warehouse.stop()
    ahead = "20990101T000000000000Z-00000000"
    place = evidence.location("totals", ahead)
    folder = shutil.copytree(bank.archive / model["location"], bank.archive / place)
    manifest = json.loads((folder / "manifest.json").read_text()) | {"report_id": ahead}
    for file in folder.glob("manifest.json*"):
        file.unlink()
    evidence.sign(folder, manifest, Keys(project.state).signer())
    audit = Audit(open_archive(project), project.state, lambda recent, _: recent)
    audit.add("report_run", Caller("local:reporter"), facts={"location": place})
    audit.close()
    bank.restart()
    in_order = [bank.run()["report_id"], ahead, model["report_id"]]
    assert [each["report_id"] for each in list_reports(bank["reporter"], "totals")] == in_order


def test_no_report_rests_on_a_validation_whose_key_is_lost(new_bank):
    bank = new_bank()
    bank.publish()
    shutil.rmtree(bank.root / ".karhutla/keys")
    assert "validate again" in refusal(bank.run).reason
    bank.publish()
    place = bank.run()["location"]
    assert not [problem for problem in inspect_archive(bank.warehouse.project).problems if place in problem]
