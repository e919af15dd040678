"""A console over a real warehouse, and the small bank that it shows."""

import shutil
from contextlib import contextmanager

import httpx
from playwright.sync_api import sync_playwright

from karhutla_dq.client.client import Client
from karhutla_dq.console.serving import serving
from karhutla_dq_tests.cli.test_dev import OFFLINE, PATIENCE
from karhutla_dq_tests.projects import needs, rule, suite

ACCOUNTS, BRANCHES = "warehouse.main.accounts", "warehouse.main.branches"
API = "/api/v1/checkpoints"
NIGHTLY = {"validations": [{"table": BRANCHES}]}
IN_CREDIT = rule("column_values_to_be_between", {"name": "in_credit"}, column="balance", min_value=0)
LARGEST = rule("column_max_to_be_between", {"name": "largest"}, column="balance", max_value=10**9)
FILES = {
    f"suites/{ACCOUNTS}.json": suite(LARGEST, IN_CREDIT),
    f"suites/{BRANCHES}.json": suite(rule("column_values_to_not_be_null", {"name": "has_code"}, column="code")),
    "config/tables.yaml": {"tables": {BRANCHES: {"batches": {"north": "code = 'north'"}}}},
    "config/reports.yaml": {
        "reports": {"totals": {"sql": "SELECT sum(balance) AS total FROM accounts"}, "codes": {"sql": "FROM branches"}}
    },
}


def load(warehouse):
    """One account is overdrawn, which blocks `totals`."""
    loader = warehouse.connect("loader")
    loader.execute("CREATE TABLE accounts AS FROM (VALUES ('north', 777001), ('south', -555002)) t(branch, balance)")
    loader.execute("CREATE TABLE branches AS FROM (VALUES ('north'), ('=1+1')) t(code)")
    validate(warehouse, ACCOUNTS, BRANCHES)
    return warehouse


def validate(warehouse, *tables):
    with Client(warehouse.root) as client:
        for table in tables:
            client.validate(table)


class Console:
    def __init__(self, warehouse, url, http):
        self.warehouse, self.url, self.http = warehouse, url, http

    def ask(self, method, path, body=None, user="operator", **headers):
        headers["Authorization"] = f"Bearer {self.warehouse.token(user)}"
        return self.http.request(method, path, json=body, headers=headers)

    def text(self, path, user="operator"):
        reply = self.ask("GET", path, user=user)
        assert reply.status_code == 200, reply.text.partition("<main>")[2][:1000]
        return " ".join(reply.text.partition("<main>")[2].partition("</main>")[0].split())


@contextmanager
def console_of(warehouse, dagster_url=None, more_hosts=()):
    with serving(warehouse.project, 0, dagster_url, more_hosts) as url, http_to(url) as http:
        yield Console(warehouse, url, http)


def http_to(url):
    return httpx.Client(base_url=url, trust_env=False, timeout=PATIENCE / 1000)


@contextmanager
def browser_page(*own, **options):
    """It reaches these servers alone, and fails the test if it tries another or if a script of ours fails."""
    needs(shutil.which("chromium"), "Chromium")
    faults = []

    def refuse(route):
        faults.append(route.request.url)
        route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(base_url=own[0], **options)
        page.set_default_timeout(PATIENCE)
        page.route(lambda address: not address.startswith(tuple(f"{url}/" for url in own)), refuse)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
        browser.close()
    assert not faults


def sign_in(page, token, path):
    """Opens a page by a link that holds the token."""
    page.context.clear_cookies()
    page.goto("about:blank")
    page.goto(f"{path}#token={token}")
    page.get_by_role("button", name="Sign out").wait_for()
