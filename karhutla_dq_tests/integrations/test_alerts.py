"""From a run's findings to the messages that channels receive."""

import json
import logging
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from karhutla_dq.alerts import outbox as outboxes
from karhutla_dq.alerts.findings import RunFindings
from karhutla_dq.alerts.outbox import open_outbox
from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName
from karhutla_dq.project.alerts import Alerts
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.alerts import Finding
from karhutla_dq_tests.integrations.receivers import SECRET, mailbox, webhook
from karhutla_dq_tests.projects import write_files

ORDERS, BRANCHES = TableName.qualify("orders"), TableName.qualify("branches")
HOUR = 3600


@pytest.fixture
def hook(monkeypatch):
    with webhook() as server:
        monkeypatch.setenv("HOOK", server.url)
        yield server


class Alerting:
    def __init__(self, folder, **config):
        self.project = Project(write_files(folder, {"config/alerts.yaml": {"channels": {"team": "${HOOK}"}} | config}))

    def outbox(self):
        return open_outbox(self.project, self.project.config("alerts", Alerts))

    def run(self, *failed, passed=(), table=ORDERS, severity="critical", checkpoint=None, later=0):
        examined = {(str(table), name): [] for name in passed}
        for name in failed:
            examined[str(table), name] = [Finding(table_name=table, subject=name, severity=severity, summary="Failed.")]
        with self.outbox() as outbox:
            outbox.add(RunFindings(str(uuid.uuid4()), checkpoint, time.time() + later, {table}, examined))
            outbox.queue_news()
            return outbox.deliver()


def titles(server):
    return [message["title"].partition(": ")[2] for message in server.received]


def test_one_message_groups_what_is_new_and_a_lasting_failure_waits_for_its_interval(tmp_path, hook):
    alerts = Alerting(tmp_path, repeat_after="6h", dagster_url="http://127.0.0.1:1/dq/")
    alerts.run("a", "b", passed=["c"])
    alerts.run("a", "b", passed=["c"], later=5 * HOUR)
    alerts.run("a", "c", passed=["b"], later=7 * HOUR)
    alerts.run("a", later=8 * HOUR)
    alerts.run(passed=["a", "b", "c"], later=9 * HOUR)
    alerts.run(passed=["a", "b", "c"], later=99 * HOUR)
    assert titles(hook) == ["2 failed", "1 failed, 1 still failing, 1 recovered", "2 recovered"]
    assert [message["type"] for message in hook.received] == ["failure", "failure", "success"]
    assert hook.received[0]["message"].startswith("http://127.0.0.1:1/dq/runs/")
    assert "• warehouse.main.orders, b (critical): Failed." in hook.received[0]["message"]


@pytest.mark.parametrize(
    ("rule", "run", "heard"),
    [
        ({}, {}, True),
        ({}, {"severity": "warning"}, False),
        ({"severity": "warning"}, {"severity": "warning"}, True),
        ({"severity": "warning"}, {}, True),
        ({"tables": "WAREHOUSE.main.Orders"}, {}, True),
        ({"tables": [str(ORDERS)]}, {"table": BRANCHES}, False),
        ({"checkpoints": ["daily"]}, {"checkpoint": "daily"}, True),
        ({"checkpoints": ["daily"]}, {"checkpoint": "hourly"}, False),
        ({"checkpoints": ["daily"]}, {}, False),
    ],
)
def test_rules_match_by_checkpoint_table_and_severity(tmp_path, hook, rule, run, heard):
    Alerting(tmp_path, rules=[rule, rule]).run("a", **run)
    assert titles(hook) == ["1 failed"] * heard


def test_a_recovery_is_announced_from_any_run_and_a_warning_that_turns_critical_is_new(tmp_path, hook):
    alerts = Alerting(tmp_path, rules=[{"checkpoints": ["daily"], "severity": "warning"}])
    alerts.run("a", checkpoint="daily", severity="warning")
    alerts.run("a", checkpoint="daily")
    alerts.run(passed=["a"])
    assert [message["type"] for message in hook.received] == ["warning", "failure", "success"]


def test_a_channel_that_is_down_gets_everything_later_in_order_and_holds_up_no_other(tmp_path, hook, monkeypatch):
    random, failing = Random(3), False
    with webhook() as steady:
        monkeypatch.setenv("STEADY", steady.url)
        alerts, expected = Alerting(tmp_path, channels={"team": "${HOOK}", "steady": "${STEADY}"}), []
        for _ in range(40):
            hook.down, failed = random.random() < 0.6, random.random() < 0.5
            expected += ["1 failed" if failed else "1 recovered"] * (failed != failing)
            failing = failed
            troubles = alerts.run("a") if failed else alerts.run(passed=["a"])
            assert titles(steady) == expected
            assert bool(troubles) == (titles(hook) != expected)
    hook.down = False
    assert alerts.run() == []
    assert hook.received == steady.received
    assert hook.refused


def test_processes_that_meet_send_an_alert_once(tmp_path, hook):
    alerts = Alerting(tmp_path)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(alerts.run, ["a"] * 6))
    assert titles(hook) == ["1 failed"]


def test_a_channels_url_is_in_no_log_message_or_file(tmp_path, hook, monkeypatch, caplog, capfd):
    caplog.set_level(1)
    caplog.set_level(1, "apprise")
    monkeypatch.setenv("GARBLED", f"no-such-scheme://127.0.0.1/{SECRET}")
    alerts = Alerting(tmp_path, channels={"team": "${HOOK}", "garbled": "${GARBLED}", "unset": "${UNSET}"})
    hook.down = True
    troubles, recorded = sorted(alerts.run("a")), []
    hook.down = False
    alerts.run()
    with alerts.outbox() as outbox:
        outbox.record(recorded.append)
    assert "${GARBLED} does not hold an Apprise URL" in troubles[0]
    assert "UNSET, which is not set" in troubles[2]
    assert [(each.attempts, bool(each.delivered_at)) for each in recorded] == [(2, True), (2, False), (2, False)]
    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert SECRET not in repr([troubles, recorded, hook.received, caplog.text, capfd.readouterr(), files])
    logging.getLogger("apprise").warning("a program's own use")
    assert "a program's own use" in caplog.text


def test_names_stay_text_in_chat_html_markdown_and_mail(tmp_path, hook, monkeypatch):
    name = "<!channel> <@U1> @everyone <b>&amp; [pay](http://127.0.0.1:1) *x*\r\nBcc: thief@example.test"
    with mailbox() as mail:
        monkeypatch.setenv("MAIL", f"{mail.url}&format=html")
        monkeypatch.setenv("MARKDOWN", f"{hook.url}?format=markdown")
        monkeypatch.setenv("CHAT", f"mmost://{hook.address}/{SECRET}")
        channels = {each: f"${{{each}}}" for each in ("HOOK", "MAIL", "MARKDOWN", "CHAT")}
        assert Alerting(tmp_path / name.replace("/", ""), channels=channels).run(name) == []
    (letter,) = mail.received
    page = letter.get_body(["html"]).get_content()
    assert "&amp;amp;" in page
    assert "Bcc" not in letter
    assert "1 failed" in letter["Subject"]
    texts = [f"{each.get('title')} {each.get('message') or each['text']}" for each in hook.received]
    assert len(texts) == 3
    assert any("\\*x\\*" in text for text in texts)
    for text in [*texts, page]:
        assert "everyone" in text
        assert not [mark for mark in ("<!", "<@", "@everyone", "<b>", "](", "\nBcc") if mark in text]


def test_a_run_with_thousands_of_failures_is_one_short_message(tmp_path, hook):
    Alerting(tmp_path).run(*map(str, range(3000)))
    assert titles(hook) == ["3,000 failed"]
    assert hook.received[0]["message"].endswith("and 2,980 more")
    assert len(json.dumps(hook.received)) < 2000


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"channels": {"team": f"json://127.0.0.1/{SECRET}"}}, "put it in an environment variable"),
        ({"rules": [{"channels": ["taem"]}]}, "Did you mean 'team'"),
        ({"rules": [{"channels": [f"json://127.0.0.1/{SECRET}"]}]}, "rules > 0 > channels"),
        ({"rules": [{"table": "orders"}]}, "Did you mean 'tables'"),
        ({"rules": [{"tables": []}]}, "at least 1"),
        ({"dagster_url": f"http://me:{SECRET}@127.0.0.1"}, "with no password"),
    ],
)
def test_a_mistake_in_the_file_is_named_and_no_secret_is_repeated(tmp_path, config, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        Alerting(tmp_path, **config).outbox()
    assert SECRET not in str(raised.value)


def test_an_alert_that_there_was_no_time_to_send_is_said_to_wait(tmp_path, hook, monkeypatch):
    alerts = Alerting(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(outboxes, "_SENDING_SECONDS", 0)
        assert alerts.run("a") == ["An alert waits for the channel team: there was no time to send all."]
    assert (alerts.run(), titles(hook)) == ([], ["1 failed"])
