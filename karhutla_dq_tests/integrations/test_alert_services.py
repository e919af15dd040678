"""Apprise's real plugins for Slack, Teams, Discord and PagerDuty, against loopback receivers that hold their limits."""

import json
import socket
from urllib.parse import urlsplit

import pytest
import requests

from karhutla_dq_tests.integrations.receivers import webhook
from karhutla_dq_tests.integrations.test_alerts import HOUR, Alerting


def texts(body):
    if isinstance(body, dict | list):
        return [text for each in (body.values() if isinstance(body, dict) else body) for text in texts(each)]
    return [body] if isinstance(body, str) else []


def discord_takes(body):
    embeds = body.get("embeds", [])
    fits = all(len(each.get("title", "")) <= 256 and len(each.get("description", "")) <= 4096 for each in embeds)
    return fits and len(body.get("content", "")) <= 2000


def pagerduty_takes(body):
    if body["event_action"] == "resolve":
        return 0 < len(body["dedup_key"]) <= 255
    return len(body["payload"]["summary"]) <= 1024


SLACK = "slack://T0000000/B0000000/madeUpToken000000000000"
PAGERDUTY = "pagerduty://madeuproutingkey@madeupapikey"
SERVICES = {
    "slack": (SLACK, lambda body: max(map(len, texts(body))) <= 40_000),
    "slack blocks": (f"{SLACK}?blocks=yes", lambda body: max(map(len, texts(body))) <= 3000),
    "teams": ("workflows://teams.invalid/madeupworkflow/madeupsignature", lambda body: len(json.dumps(body)) <= 28_000),
    "discord": (f"discord://{'1' * 18}/{'t' * 64}", discord_takes),
    "discord embeds": (f"discord://{'1' * 18}/{'t' * 64}?format=markdown", discord_takes),
    "pagerduty": (PAGERDUTY, pagerduty_takes),
}


@pytest.fixture
def service(monkeypatch):
    """A receiver that gets every request, whichever host a plugin names. No other name can even be looked up."""
    send, look_up = requests.adapters.HTTPAdapter.send, socket.getaddrinfo

    def to_receiver(adapter, request, **options):
        request.url = urlsplit(request.url)._replace(scheme="http", netloc=server.address).geturl()
        return send(adapter, request, **options | {"proxies": {}})

    def only_receiver(host, port, *rest, **options):
        assert f"{host}:{port}" == server.address
        return look_up(host, port, *rest, **options)

    with webhook() as server:
        monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", to_receiver)
        monkeypatch.setattr(socket, "getaddrinfo", only_receiver)
        requests.post("https://service.invalid/hook", json={"redirected": True}, timeout=30)
        assert server.received.pop() == {"redirected": True}
        yield server


def holding(server, name, monkeypatch):
    url, takes = SERVICES[name]
    monkeypatch.setenv("HOOK", url)
    server.answer = lambda body: 200 if takes(body) else 400


@pytest.mark.parametrize("name", SERVICES)
@pytest.mark.parametrize("padding", ["", "x" * 60, "_*é😀" * 200], ids=["short", "long", "escaped"])
def test_a_long_alert_is_one_message_that_the_service_takes_at_once(tmp_path, service, monkeypatch, name, padding):
    holding(service, name, monkeypatch)
    assert Alerting(tmp_path).run(*(f"rule{number}{padding}" for number in range(100))) == []
    (body,), words = service.received, " ".join(texts(service.received))
    assert service.refused == []
    assert "100 failed" in words and "/runs/" in words and "rule0" in words, body


def test_a_message_refused_for_its_words_goes_in_brief_and_holds_up_no_later_one(tmp_path, service, monkeypatch):
    monkeypatch.setenv("HOOK", service.url)
    service.answer = lambda body: 403 if "password" in str(body) else 200
    alerts = Alerting(tmp_path)
    assert alerts.run("password_is_hashed")
    assert alerts.run("later") == []
    brief, later = service.received
    assert brief["title"] == "karhutla-dq: 1 failed" and "refused the full message" in brief["message"]
    assert "later (critical)" in later["message"]


def open_incidents(server):
    """The first summary of each incident that PagerDuty would still have open."""
    incidents = {}
    for event in server.received:
        if event["event_action"] == "trigger":
            incidents.setdefault(event["dedup_key"], event["payload"]["summary"])
        else:
            incidents.pop(event["dedup_key"], None)
    return list(incidents.values())


def test_pagerduty_resolves_an_incident_when_the_last_of_its_failures_recovers(tmp_path, service, monkeypatch):
    holding(service, "pagerduty", monkeypatch)
    alerts = Alerting(tmp_path, rules=[{"severity": "warning"}])
    alerts.run("a", "b")
    alerts.run("c", severity="warning")
    alerts.run("a", passed=["b"], later=25 * HOUR)
    assert len(open_incidents(service)) == 2
    alerts.run("c", passed=["a"])
    assert ["c (warning)" in each or "c (critical)" in each for each in open_incidents(service)] == [True, True]
    assert service.received[-2]["payload"]["severity"] == "critical"
    alerts.run(passed=["c"])
    assert (open_incidents(service), service.refused) == ([], [])


def test_more_recoveries_than_pagerdutys_rate_allows_all_arrive_in_the_end(tmp_path, service, monkeypatch):
    holding(service, "pagerduty", monkeypatch)
    alerts, names = Alerting(tmp_path), list("abcdefg")
    for name in names:
        alerts.run(name)
    left = []
    for _ in range(3):
        allowed = len(service.received) + 3
        service.answer = lambda _, allowed=allowed: 200 if len(service.received) < allowed else 429
        alerts.run(passed=names)
        left.append(len(open_incidents(service)))
    assert (left, alerts.run()) == ([4, 1, 0], [])
