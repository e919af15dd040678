"""The real daemon: outside writes lead to checks, and the checks to a webhook and to mail."""

from karhutla_dq.client.connection import connect
from karhutla_dq.project.project import Project
from karhutla_dq_tests.integrations.receivers import SECRET, mailbox, webhook
from karhutla_dq_tests.orchestration.daemon import running_daemon
from karhutla_dq_tests.orchestration.shop import files_holding
from karhutla_dq_tests.projects import rule, suite, write_files

FILES = {
    "config/project.yaml": {"sensor_interval": "1s", "idle_timeout": "10m"},
    "config/alerts.yaml": {"channels": {"hook": "${HOOK}", "mail": "${MAIL}"}},
    "suites/warehouse.main.orders.json": suite(rule("column_values_to_be_between", column="amount", min_value=0)),
}


def test_a_failure_and_its_recovery_alert_once_each_and_a_restart_neither_repeats_nor_drops_one(tmp_path):
    project = Project(write_files(tmp_path / "shop", FILES))
    with webhook() as hook, mailbox() as mail, connect(project, "loader") as loader:

        def delivered():
            query = "SELECT channel, state FROM karhutla_alerts() WHERE delivered_at IS NOT NULL ORDER BY ALL"
            return [tuple(row.values()) for row in loader.query(query).read_all().to_pylist()]

        loader.execute("CREATE TABLE orders AS SELECT -987654 AS amount")
        hook.down = True
        with running_daemon(tmp_path / "home", project.root, env={"HOOK": hook.url, "MAIL": mail.url}) as daemon:
            # Killed with the alert delivered by mail, and still waiting for the webhook.
            daemon.until(lambda: len(hook.refused) > 1 and delivered())
            daemon.stop()
            hook.down = False
            assert hook.received == []
            loader.execute("UPDATE orders SET amount = 1")
            daemon.start()
            daemon.until(lambda: len(delivered()) >= 4)
            daemon.until_quiet("alerts")
            failed = daemon.runs("revalidate")[0]

        assert delivered() == [(channel, state) for channel in ("hook", "mail") for state in ("failed", "recovered")]
        assert [each["title"] for each in hook.received] == ["shop: 1 failed", "shop: 1 recovered"]
        assert [each["Subject"] for each in mail.received] == ["shop: 1 failed", "shop: 1 recovered"]
        for text in (hook.received[0]["message"], mail.received[0].get_body(["plain"]).get_content()):
            assert f"/runs/{failed.run_id}" in text
            assert "amount_between (critical): 1 of 1 rows (100%) fails." in text
            assert "987654" not in text
    assert files_holding(tmp_path, SECRET) == []
