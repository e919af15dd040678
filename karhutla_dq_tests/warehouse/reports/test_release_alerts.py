from karhutla_dq.alerts.outbox import alert
from karhutla_dq.client.reports import deliver_reports
from karhutla_dq_tests.integrations.receivers import webhook
from karhutla_dq_tests.warehouse.reports.desk import FILES, Desk


def test_a_draft_that_waits_and_a_delivery_that_fails_are_each_told_once_and_then_end(warehouse, tmp_path, monkeypatch):
    desk = Desk(warehouse(FILES | {"config/alerts.yaml": {"channels": {"team": "${HOOK}"}}}))
    desk.declare(deliver=[{"folder": str(tmp_path / "share/out")}])

    def news():
        assert not alert(desk.served.project, lambda _: (), lambda: desk.by("verifier"))
        told = "\n".join(f"{each['title']}\n{each['message']}" for each in hook.received)
        hook.received.clear()
        return told

    with webhook() as hook, webhook() as on_call:
        monkeypatch.setenv("HOOK", hook.url)
        desk.command("report", "run", desk.name)
        assert len(hook.received) == 1
        (draft,), told = desk.listed(), news()
        assert "1 waiting" in told and draft in told and "approval by risk_head, cfo" in told and "ailed" not in told
        desk.approve(draft, "rita")
        assert not news()
        desk.command("report", "approve", desk.name, draft, "--as", "cleo")
        told = news()
        assert "It no longer waits" in told and "1 failed" in told and "No such file or directory" in told
        desk.served.restart()
        assert not news()
        (tmp_path / "share").mkdir()
        deliver_reports(desk.by("reporter"))
        assert f"Recovered:\n• delivery of {desk.name} {draft}" in news()

        # An approver's channel hears of that role's drafts, and of no failure. One for some tables hears of no draft.
        rules = [{"channels": "team", "approvers": "cfo"}, {"channels": "on-call", "tables": "warehouse.main.loans"}]
        monkeypatch.setenv("ON_CALL", on_call.url)
        channels = {"team": "${HOOK}", "on-call": "${ON_CALL}"}
        desk.served.write_files({"config/alerts.yaml": {"channels": channels, "rules": rules}})
        desk.declare(approvers=["risk_head"]).issue()
        assert not news()
        draft = desk.declare(deliver=[{"folder": str(tmp_path / "down/out")}]).issue()
        assert f"Waiting:\n• draft {desk.name} {draft}" in news() and not on_call.received
        desk.approve(draft, "rita", "cleo")
        deliver_reports(desk.by("reporter"))
        assert "delivery" not in news() and "1 failed" in on_call.received[0]["title"]
        recorded = desk.by("auditor").query("SELECT DISTINCT state FROM karhutla_alerts()").read_all()
        assert sorted(recorded["state"].to_pylist()) == ["failed", "recovered", "waiting"]
