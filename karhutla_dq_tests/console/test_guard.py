"""Nothing without a token, and no change from another site."""

import re
import signal
import subprocess
import sys

import pytest

from karhutla_dq.console.app import ROUTERS
from karhutla_dq.errors import Refused
from karhutla_dq.protocol.bearer_tokens import Tokens
from karhutla_dq_tests.console.consoles import API, NIGHTLY, http_to
from karhutla_dq_tests.projects import run_command

CALLS = [
    *((method, re.sub(r"{.*?}", "x", r.path)) for router in ROUTERS for r in router.routes for method in r.methods),
    *[("GET", "/openapi.json"), ("GET", "/no/such/page"), ("POST", "/api/session"), ("OPTIONS", API)],
]


@pytest.mark.parametrize("header", [None, "Bearer", "Bearer kdq_unknown", "Basic b3BlcmF0b3I6", b"Bearer \xe9"])
def test_no_page_or_endpoint_answers_without_a_token(console, header):
    assert len(CALLS) > 20
    for method, path in CALLS:
        reply = console.http.request(method, path, headers={"Authorization": header} if header else {})
        assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer"), path
        assert "accounts" not in reply.text
        assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_a_foreign_host_name_is_refused_even_with_a_token(console):
    assert console.ask("GET", API, Host="rebound.test").status_code == 400
    assert console.ask("GET", API, Host="localhost.rebound.test:80").status_code == 400
    assert "Secure" in console.ask("POST", "/api/session", Host="console.test").headers["Set-Cookie"]


def test_the_cookie_hides_the_token_changes_nothing_alone_and_ends_with_the_token(console):
    tokens = Tokens(console.warehouse.project)
    token = tokens.issue("operator")
    with http_to(console.url) as browser:
        signed_in = browser.post("/api/session", headers={"Authorization": f"Bearer {token}"})
        cookie, proof = signed_in.headers["Set-Cookie"], {"X-Karhutla-Proof": signed_in.json()["proof"]}
        assert "HttpOnly" in cookie and "SameSite=strict" in cookie and token not in cookie
        assert browser.get("/").status_code == 200
        for method, path in (call for call in CALLS if call[0] != "GET"):
            assert browser.request(method, path, headers={"X-Karhutla-Proof": "0"}).status_code == 403, path
        assert browser.post(API, json={"name": "by-cookie", **NIGHTLY}, headers=proof).status_code == 201
        assert browser.delete(f"{API}/by-cookie", headers=proof).status_code == 204
        tokens.revoke(token)
        assert browser.get("/").status_code == 401


def test_the_default_operator_cannot_write_publish_or_issue(console):
    operator = console.warehouse.connect("operator")
    for attempt in (
        lambda: operator.execute("DELETE FROM accounts"),
        lambda: operator.action("dq_snapshot", {"table": "warehouse.main.accounts"}),
        lambda: operator.query("CALL karhutla_report_run('codes')"),
    ):
        with pytest.raises(Refused, match="PERMISSION_DENIED"):
            attempt()


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL])
def test_the_command_prints_a_link_whose_token_is_in_no_log_and_ends_with_it(console, end):
    command = [sys.executable, "-m", "karhutla_dq", "console", "--port=0", "--project", console.warehouse.root]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url, _, token = process.stdout.readline().split()[1].partition("/#token=")
            with http_to(url) as http:
                page = http.get("/checkpoints", headers={"Authorization": f"Bearer {token}"}).text
        finally:
            process.send_signal(end)
            said = "".join(process.communicate(timeout=90))
    assert "local:operator" in page and "--dagster-url" in page
    assert (
        process.returncode == (0 if end == signal.SIGTERM else -end)
        and "Traceback" not in said
        and "--dagster-url" in said
    )
    assert token not in said + console.warehouse.log.read_text()
    assert console.http.get("/", headers={"Authorization": f"Bearer {token}"}).status_code == 401


def test_a_wrong_dagster_address_gets_one_message(tmp_path):
    done = run_command("console", "--port=0", "--dagster-url", "javascript:alert(1)", cwd=tmp_path)
    assert done.returncode == 2 and "http://127.0.0.1:3000" in done.stderr
