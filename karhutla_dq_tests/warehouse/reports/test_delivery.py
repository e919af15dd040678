import io
import os
import shutil
import zipfile

import pytest

from karhutla_dq.client.reports import deliver_reports, list_deliveries
from karhutla_dq.errors import Status
from karhutla_dq.project.delivery import Target
from karhutla_dq_tests.integrations.receivers import mailbox
from karhutla_dq_tests.warehouse.reports.desk import FILES, Desk
from karhutla_dq_tests.warehouse.served import refusal
from karhutla_dq_tests.warehouses import wait_until

SECRET = "hunter2-Zq8"


@pytest.fixture(scope="module")
def mail():
    with mailbox() as server:
        yield server


@pytest.fixture(scope="module")
def _desk(module_warehouse, mail, _s3_endpoint):
    variables = {
        "MAIL_URL": f"{mail.url}&name={SECRET}",
        "NOT_A_URL": SECRET,
        "NO_FILES_URL": f"gotify://{mail.address}/{SECRET}",
        "EMPTY": "",
        "AWS_ENDPOINT_URL": _s3_endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "dummy"),
        **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("AWS_PROFILE", raising=False)
        for name, value in variables.items():
            patch.setenv(name, value)
        yield Desk(module_warehouse(FILES))


@pytest.fixture
def desk(_desk, mail):
    mail.received.clear()
    return _desk.declare()


def states(desk, report_id):
    return list_deliveries(desk.by("reporter"), desk.name, report_id)


def delivered(desk, report_id):
    return wait_until(lambda: (found := states(desk, report_id)) and all(each.delivered_at for each in found) and found)


def unzipped(content, folder):
    zipfile.ZipFile(io.BytesIO(content)).extractall(folder)
    (report,) = folder.iterdir()
    return report


def test_a_report_reaches_a_folder_a_bucket_and_a_mailbox_once_released_and_not_before(desk, mail, s3, tmp_path):
    (client, settings), outbox = s3, tmp_path / "outbox"
    outbox.mkdir()
    outbox.chmod(0o750)
    targets = [{"folder": str(outbox)}, {"folder": f"s3://{settings['bucket']}/out/"}, {"url": "${MAIL_URL}"}]
    draft = desk.edit(deliver=targets, copies=["csv"]).issue()
    desk.approve(draft, "rita")
    assert "not released" in refusal(deliver_reports, desk.by("reporter"), desk.name, draft, True).reason
    assert deliver_reports(desk.by("auditor"), desk.name) == []
    assert not (
        list(outbox.iterdir()) or mail.received or client.list_objects_v2(Bucket=settings["bucket"])["KeyCount"]
    )

    assert desk.command("report", "approve", desk.name, draft, "--as", "cleo").count("Delivered to") == 3
    name, (message,) = f"{desk.name}-{draft}", mail.received
    attached = {part.get_filename(): part.get_payload(decode=True) for part in message.iter_attachments()}
    stored = client.get_object(Bucket=settings["bucket"], Key=f"out/{name}.zip")["Body"].read()
    for folder in (outbox / name, unzipped(stored, tmp_path / "a"), unzipped(attached[f"{name}.zip"], tmp_path / "b")):
        found = desk.verify(folder)
        assert found.valid and len(found.sign_offs) == 2
    assert attached[f"{name}.csv"] == (outbox / name / "result.csv").read_bytes()
    assert (outbox / name / "result.csv").stat().st_mode & 0o777 == 0o640
    assert message["Subject"] == f"Report {desk.name} 2024-01"
    recorded = {facts["target"] for _, facts in desk.events("report_delivered")}
    assert recorded == {Target(**each).label for each in targets}
    deliver_reports(desk.by("reporter"), desk.name, draft)
    assert len(mail.received) == 1 and len(desk.events("report_delivered")) == 3


def test_a_target_that_is_down_is_shown_and_retried_across_a_kill_and_holds_up_no_other(desk, mail, tmp_path):
    share = tmp_path / "share"
    issued = desk.edit(approvers=[], deliver=[{"folder": str(share / "out")}, {"url": "${MAIL_URL}"}]).issue()
    assert "No such file or directory" in desk.command("report", "deliver", status=1)
    assert f"NOT DELIVERED to folder {share}" in desk.command("report", "list", desk.name)
    assert len(mail.received) == len(desk.events("delivery_failed")) == 1
    assert not list_deliveries(desk.by("loader"))
    assert refusal(deliver_reports, desk.by("loader"), desk.name, issued).status is Status.PERMISSION_DENIED
    desk.served.kill()
    desk.served.restart()
    wait_until(lambda: any(each.failures for each in states(desk, issued)))
    share.mkdir()
    delivered(desk, issued)
    (folder,) = (share / "out").iterdir()
    assert desk.verify(folder).valid and len(mail.received) == 1


def test_a_delivery_that_a_crash_kept_off_the_record_is_not_doubled_and_another_folder_is_not_replaced(desk, tmp_path):
    share = tmp_path / "share"
    desk.edit(approvers=[], deliver=[{"folder": str(share / "out")}])
    same, other = desk.issue(period="2024-01"), desk.issue(period="2024-02")
    prepared = tmp_path / "prepared/out"
    for report_id in (same, other):
        shutil.copytree(desk.fetch(same), prepared / f"{desk.name}-{report_id}")
    prepared.parent.rename(share)
    assert deliver_reports(desk.by("reporter"), desk.name, same)[0].delivered_at
    assert "already holds a different" in deliver_reports(desk.by("reporter"), desk.name, other)[0].trouble
    assert desk.verify(share / f"out/{desk.name}-{other}").manifest["report_id"] == same


def test_a_report_that_is_superseded_while_its_delivery_waits_is_never_sent(desk, tmp_path):
    share = tmp_path / "share"
    wrong = desk.edit(approvers=["cfo"], deliver=[{"folder": str(share / "out")}]).issue()
    desk.approve(wrong, "cleo")
    restated = desk.issue(reason="Medan was wrong")
    (waiting,) = deliver_reports(desk.by("reporter"), desk.name, wrong)
    assert waiting.trouble and not waiting.superseded_by  # A draft supersedes nothing.
    desk.approve(restated, "cleo")
    ((_, facts),) = wait_until(lambda: desk.events("delivery_withheld"))
    assert (facts["report_id"], facts["superseded_by"]) == (wrong, restated)
    share.mkdir()
    desk.command("report", "deliver", desk.name)
    said = f"Withheld from folder {share}/out, since {restated} superseded it first."
    assert said in desk.command("report", "deliver", desk.name, wrong, status=1)
    assert said in desk.command("report", "list", desk.name)
    assert [each.name for each in (share / "out").iterdir()] == [f"{desk.name}-{restated}"]
    assert len(desk.events("delivery_withheld")) == len(desk.events("report_delivered")) == 1


def test_a_damaged_report_is_not_delivered(desk, tmp_path):
    draft = desk.edit(deliver=[{"folder": str(tmp_path / "out")}]).issue()
    (desk.root / f".karhutla/archive/reports/{desk.name}/{draft}/report.sql").write_text("SELECT 1")
    desk.approve(draft, "rita", "cleo")
    assert "report.sql was changed" in deliver_reports(desk.by("reporter"), desk.name, draft)[0].trouble
    assert not (tmp_path / "out").exists()


def test_a_new_target_gets_an_earlier_report_only_when_someone_sends_it(desk, tmp_path):
    issued = desk.edit(approvers=[]).issue()
    desk.edit(approvers=[], deliver=[{"folder": str(tmp_path / "out")}])
    assert deliver_reports(desk.by("reporter")) == [] and not (tmp_path / "out").exists()
    assert "Delivered to" in desk.command("report", "deliver", desk.name, issued)
    assert [who for who, _ in desk.events("report_delivered")] == ["local:reporter"]


def test_each_bad_target_says_why_and_no_secret_is_shown_or_stored(desk, mail):
    causes = {
        "${NOT_A_URL}": "does not hold an Apprise URL",
        "${NO_FILES_URL}": "takes no attachments",
        "${UNSET_URL}": "UNSET_URL, which is not set",
    }
    targets = [{"url": url} for url in causes] + [{"folder": "${EMPTY}"}, {"folder": "s3://no-such-bucket"}]
    desk.edit(approvers=[], deliver=[*targets, {"folder": "${NOT_A_URL}/a/b"}, {"url": "${MAIL_URL}"}])
    shown = desk.command("report", "run", desk.name)
    assert all(cause in shown for cause in [*causes.values(), "variable is empty", "NoSuchBucket", "Delivered to url"])
    assert SECRET not in shown + str(desk.events("delivery_failed") + desk.events("report_delivered"))
    assert not [path for path in desk.root.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    "target",
    [{"url": f"mailto://me:{SECRET}@example.test"}, {"folder": f"s3://key:{SECRET}@bucket"}, {"folder": " "}, {}],
)
def test_a_target_that_holds_a_secret_or_no_place_is_refused_without_repeating_it(desk, target):
    refused = refusal(desk.edit(deliver=[target]).issue).reason
    assert "deliver" in refused and SECRET not in refused
