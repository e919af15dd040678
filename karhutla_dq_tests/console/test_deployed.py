"""The console as a firm runs it: behind an HTTPS proxy, on a remote warehouse, with OIDC."""

import shutil
import ssl
import time

import httpx
import pytest
from playwright.sync_api import expect

from karhutla_dq.client.reports import run_report
from karhutla_dq.console import visitor
from karhutla_dq.console.serving import serving, sign_in_link
from karhutla_dq.project.checkpoints import read_checkpoint
from karhutla_dq.project.project import Project
from karhutla_dq_tests.console.consoles import BRANCHES, FILES, PATIENCE, browser_page, load
from karhutla_dq_tests.console.proxies import proxy_to
from karhutla_dq_tests.projects import write_files
from karhutla_dq_tests.warehouse.test_identity import issuer  # noqa: F401
from karhutla_dq_tests.warehouse.test_tls import pems  # noqa: F401
from karhutla_dq_tests.warehouses import wait_until

BY_GROUP = {"match": {"claim": "groups", "equals": "dq"}, "roles": ["operator", "auditor"]}


@pytest.fixture(scope="module")
def proxy(module_warehouse, tmp_path_factory, issuer, pems):  # noqa: F811
    """It leads to a console in a folder of its own, which holds no data and no private key."""
    access = {
        "config/policy.yaml": {"extends": "default", "subjects": [BY_GROUP]},
        "config/identity.yaml": {"oidc": {"issuer": issuer.url, "audience": "warehouse", "leeway": 0}},
    }
    bank = module_warehouse(FILES | access, "--tls-cert", pems / "server.pem", "--tls-key", pems / "server.key")
    project = Project(write_files(tmp_path_factory.mktemp("checkout"), FILES))
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("KARHUTLA_CA_FILE", str(pems / "authority.pem"))
        issued = run_report(load(bank).connect("reporter"), "codes")
        environment.setenv("KARHUTLA_URL", bank.url)
        with serving(project, 0, None, ["warehouse.invalid"]) as url, proxy_to(url, pems) as proxy:
            proxy.bank, proxy.project, proxy.issued, proxy.token = bank, project, issued, issuer.token
            proxy.trust = ssl.create_default_context(cafile=pems / "authority.pem")
            yield proxy


@pytest.fixture
def https(proxy):
    with httpx.Client(base_url=proxy.url, verify=proxy.trust, trust_env=False, timeout=PATIENCE / 1000) as client:
        yield client


def sign_in(https, token, **headers):
    return https.post("/api/session", headers={"Authorization": f"Bearer {token}", **headers})


def test_someone_signs_in_with_oidc_edits_a_checkpoint_and_is_told_of_each_mishap_in_words(proxy):
    with browser_page(proxy.url, ignore_https_errors=True) as page:

        def press(button, said=None):
            page.get_by_role("button", name=button, exact=True).click()
            if said:
                expect(page.get_by_text(said)).to_be_visible(timeout=PATIENCE)

        page.goto("/new-checkpoint")
        for pasted, said in [("“kdq_abc”", "That is not a token"), (proxy.token(aud="other"), "another audience")]:
            page.get_by_label("Token").fill(pasted)
            press("Sign in", said)
        page.get_by_label("Token").fill(f" {proxy.url}/#token={proxy.token(padding='x' * 5000)} ")
        proxy.is_down = True
        press("Sign in", "The console does not answer (status 502)")
        proxy.is_down = False
        press("Sign in", "oidc:ani")
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True]

        page.get_by_label("Name").fill("nightly")
        press("Create", "Name at least one table")
        page.get_by_label("Table").fill("branches")
        page.get_by_label("Time zone").fill("Asia/Jakarta")
        press("Create", "A time zone is for a schedule")
        page.get_by_label("Schedule").fill("@daily")
        press("Create", "Saved.")
        assert str(read_checkpoint(proxy.project, "nightly").validations[0].table) == BRANCHES

        page.get_by_label("Description").fill("Typed, and not lost")
        expect(page.get_by_text("Saved.")).to_be_hidden()
        page.context.set_offline(True)
        press("Save", "Check that it is still running")
        page.context.set_offline(False)
        page.context.clear_cookies()
        press("Save", "Your session has ended")
        assert page.get_by_label("Description").input_value() == "Typed, and not lost"
        press("Sign out", "paste your warehouse token")
    trail = proxy.bank.connect("operator").query("SELECT identity FROM karhutla_audit() WHERE event = 'checkpoint'")
    assert trail.read_all()[0].to_pylist() == ["oidc:ani"]


def test_a_session_ends_with_its_token_with_its_time_and_at_sign_out(proxy, https, monkeypatch):
    wait_until(lambda: sign_in(https, proxy.token(exp=time.time() + 2)).is_success and https.get("/docs").is_success)
    wait_until(lambda: time.sleep(0.2) or "Your session has ended" in https.get("/docs").text.partition("<script>")[0])

    proof = {"X-Karhutla-Proof": sign_in(https, proxy.token()).json()["proof"]}
    copied = {"Cookie": "; ".join(map("=".join, https.cookies.items()))}
    assert https.post("/api/session", headers=proof).status_code == 401  # It cannot renew itself.
    assert https.get("/docs", headers=copied).status_code == 200
    assert https.delete("/api/session", headers=proof).status_code == 204
    assert https.get("/docs", headers=copied).status_code == 401

    monkeypatch.setattr(visitor, "SESSION_SECONDS", 0)
    assert sign_in(https, proxy.token()).is_success and https.get("/docs").status_code == 401


def test_the_proxys_name_must_be_allowed(proxy, https):
    assert sign_in(https, proxy.token(), Host="warehouse.invalid").is_success
    assert sign_in(https, proxy.token(), Host="other.invalid").status_code == 400


def test_a_remote_warehouse_gives_the_states_and_its_public_key_checks_the_reports(proxy, https):
    with sign_in_link(proxy.project, proxy.url) as link:
        assert "#token" not in link
    sign_in(https, proxy.token())
    assert "1 of 2 reports cannot go out" in https.get("/").text and "in_credit" in https.get("/monitoring").text
    download = f"/reports/codes/{proxy.issued.report_id}.csv"
    assert "no public key" in https.get(download).text
    shutil.copytree(proxy.bank.project.state / "keys/public", proxy.project.state / "keys/public")
    assert "north" in https.get(download).text
    assert not list(proxy.project.state.glob("*.duckdb"))
    proxy.bank.stop()
    assert "Cannot reach the warehouse" in (down := https.get("/")).text and down.status_code == 503
