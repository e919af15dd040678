"""A month's close in Chromium: reading and signing drafts, waivers, restatements, chains and controls."""

import re
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from karhutla_dq.client import reports, waivers
from karhutla_dq.protocol.release import ReviewReport
from karhutla_dq.protocol.waivers import ListOpenFaults
from karhutla_dq_tests.console import month_end
from karhutla_dq_tests.console.consoles import PATIENCE, browser_page, console_of, sign_in, validate
from karhutla_dq_tests.console.month_end import GL, LOANS, PAYMENTS, RATES, today

PHONE, TABLET, DESK = ({"width": width, "height": 800} for width in (390, 820, 1280))
BREAKS, USUAL = f"/control?table={LOANS}&name=agrees_with_gl", f"/control?table={PAYMENTS}&name=usual_volume"
# Whatever sticks out of the window or scrolls sideways, and words that are broken across lines.
UNREADABLE = """() => {
  const found = [...document.querySelectorAll("html, section, .banner, .scrolls")]
    .filter((each) => each.scrollWidth > each.clientWidth + 1)
    .map((each) => `too wide: ${each.innerText.slice(0, 60)}`);
  const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    for (const word of texts.currentNode.data.matchAll(/(?<!\\S)([A-Za-z]{2,14}|[+-]?[0-9][0-9,.]{2,22})(?!\\S)/g)) {
      const range = new Range();
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) found.push(`broken: ${word[0]}`);
    }
  }
  return found;
}"""


class Close:
    def __init__(self, console, page):
        self.console, self.page, self.bank = console, page, console.warehouse
        self.january, self.february, self.restated = month_end.close_two_months(self.bank)
        self.set_rates("USD")

    def open(self, user, path, size=PHONE):
        self.page.set_viewport_size(size)
        sign_in(self.page, self.bank.token(user), path)
        return self.page

    def set_rates(self, *currencies):
        values = ", ".join(f"({each!r})" if each else "(NULL)" for each in currencies)
        self.bank.connect("loader").execute(f"CREATE OR REPLACE TABLE rates AS FROM (VALUES {values}) t(ccy)")
        validate(self.bank, RATES)

    def issue(self, name, **parameters):
        return reports.run_report(self.bank.connect("reporter"), name, parameters).report_id

    def review(self, name, run, user="operator"):
        return self.bank.connect(user).call(ReviewReport(name=name, report_id=run))

    def is_open(self, name):
        return reports.gate(self.bank.connect("reporter"), name).open


@pytest.fixture(scope="module")
def close(module_warehouse):
    """Tests change only `rates` and `ticks`, but for the one that signs the restatement."""
    expect.set_options(timeout=PATIENCE)
    with console_of(module_warehouse(month_end.FILES)) as console, browser_page(console.url) as page:
        page.on("dialog", lambda dialog: dialog.accept())
        yield Close(console, page)


def rows(within):
    cells = "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent.trim().replace(/\\s+/g, ' ')))"
    return within.locator("tr:has(td)").evaluate_all(cells)


def nodes(page):
    return [" ".join(text.split()) for text in page.locator(".node").all_inner_texts()]


def test_every_page_is_readable_on_a_phone_a_tablet_and_a_desk(close):
    runs = (
        f"/reports/exposure/runs/{close.restated}",
        f"/reports/exposure/compare?old={close.february}&new={close.restated}",
    )
    tables = f"/tables/{LOANS}", BREAKS, USUAL, "/monitoring", "/alerts", "/checkpoints", "/new-checkpoint"
    visits = {
        "operator": ("/", "/reports/exposure", "/reports/turnover", *runs, *tables, "/docs"),
        "approver": ("/waiting", f"/waive?table={PAYMENTS}&what=usual_volume"),
        "cleo": ("/", "/waiting", runs[0]),
    }
    for user, paths in visits.items():
        page = close.open(user, "/waiting")
        for path in paths:
            assert page.goto(path).ok, path
            page.evaluate("document.querySelectorAll('details').forEach((each) => each.open = true)")
            for size in (PHONE, TABLET, DESK):
                page.set_viewport_size(size)
                assert page.evaluate(UNREADABLE) == [], (path, size)


def test_a_cfo_with_no_grant_reads_a_restatement_on_a_phone_and_releases_it(close):
    page = close.open("cleo", "/")
    page.get_by_role("link", name=re.compile("waits? for you")).click()
    page.locator(".item", has_text="exposure for 2024-02").get_by_role("link", name="Read and sign").click()
    expect(page.locator("#sign-offs")).to_contain_text("Approved by local:rita (risk_head)")
    assert rows(page.locator("#sheet-0")) == [
        ["Bandung", "1,300,400,300,200.15", "1"],
        ["Bogor", "5,000.25", "1"],
        ["Medan", "181,500,000.00", "1"],
    ]
    restated = [["Medan", "total", "180,000,000.00", "181,500,000.00", "+1,500,000.00 +0.8%"]]
    assert rows(page.locator("#restatement")) == restated
    expect(page.locator("#change h2")).to_have_text("Change from 2024-01")
    assert [row for row in rows(page.locator("#change")) if row[1] == "total"] == [
        ["Bandung", "total", "1,250,400,300,200.10", "1,300,400,300,200.15", "+50,000,000,000.05 +4.0%"],
        ["Bogor Added", "total", "", "5,000.25", ""],
        ["Medan", "total", "200,000,000.00", "181,500,000.00", "-18,500,000.00 -9.2%"],
        ["Palu Removed", "total", "75,000.50", "", ""],
    ]
    for words in ("the sum of balance by branch equals", "1 of 4 groups breaks", "books Medan's late loan tomorrow"):
        expect(page.locator("#waivers")).to_contain_text(words)
    expect(page.locator("#decision")).to_contain_text("The data has not moved")

    page.get_by_role("button", name="Approve").click()
    expect(page.locator("h1 + .badge")).to_have_text("Released")
    assert close.review("exposure", close.february).report.superseded_by == close.restated
    page.locator("#restatement").get_by_role("link").click()
    expect(page.locator(".pair .badge")).to_have_text(["Superseded", "Released"])
    assert rows(page.locator("#figures")) == restated
    causes = {(kind, what): (old, new) for kind, what, old, new in rows(page.locator("#causes"))}
    assert ("File", "loans, loans.csv") in causes and causes["Waiver", "loans, the rule agrees_with_gl"][0] == "none"
    page.get_by_role("link", name=close.february).click()
    expect(page.get_by_text("These figures were restated")).to_be_visible()


def test_an_approval_is_refused_until_its_page_has_shown_that_the_data_moved(close):
    close.set_rates("USD")
    run = close.issue("fx")
    page = close.open("cleo", f"/reports/fx/runs/{run}")
    close.set_rates("EUR")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("alert")).to_contain_text(f"More has moved since you read this draft: {RATES}")
    assert close.review("fx", run).report.state == "draft"
    page.reload()
    expect(page.locator("#moved")).to_contain_text("Changed: rates.")
    assert rows(page.locator("#sheet-0")) == [["USD"]]
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("#sign-offs")).to_contain_text("By then these had moved: rates.")


def test_only_an_approver_is_offered_a_decision_and_a_rejection_keeps_its_reason(close):
    close.set_rates("USD")
    replaced, run = close.issue("fx"), close.issue("fx")
    for user, which, why in [("reporter", run, "someone else must sign"), ("cleo", replaced, "draft was replaced")]:
        text = close.console.text(f"/reports/fx/runs/{which}", user)
        assert why in text and "<button" not in text
        assert close.console.ask("POST", f"/api/reports/fx/{which}/approve", {"moved": []}, user).status_code in (
            403,
            409,
        )
    assert close.console.ask("GET", f"/reports/fx/runs/{run}", user="rita").status_code == 403
    assert close.console.ask("POST", f"/api/reports/fx/{run}/reject", {"reason": " "}, "cleo").status_code == 422
    page = close.open("cleo", f"/reports/fx/runs/{run}")
    page.get_by_label("why you reject it").fill("<b>USD</b> is stale")
    page.get_by_role("button", name="Reject").click()
    expect(page.locator("#sign-offs")).to_contain_text(re.compile(r"Rejected by local:cleo .*: <b>USD</b> is stale"))
    assert close.review("fx", run).report.state == "rejected" and "fx" not in close.console.text("/waiting", "cleo")


def test_a_draft_whose_rows_were_altered_shows_no_figure_and_no_button(close):
    close.set_rates("CHF")
    run = close.issue("fx")
    stored = close.bank.project.state / "archive/reports/fx" / run / "result.parquet"
    stored.chmod(0o600)
    stored.write_bytes(stored.read_bytes().replace(b"CHF", b"JPY"))
    text = close.console.text(f"/reports/fx/runs/{run}", "cleo")
    assert "result.parquet was changed" in text and not any(each in text for each in ("CHF", "JPY", "<button"))


def test_the_last_period_is_the_latest_earlier_one_of_the_same_length_and_parameters(close):
    close.set_rates("USD")
    first, _, again = (close.issue("series", period=period) for period in ("2023-11", "2023-12", "2023-12"))
    quarter, _ = close.issue("series", period="2023-Q4"), close.issue("series", period="2024-01", scale=2)
    latest, late = close.issue("series", period="2024-02"), close.issue("series", period="2023-10")
    previous = {run: close.review("series", run).previous for run in (latest, again, quarter, late)}
    assert [each and each.report_id for each in previous.values()] == [again, first, None, None]


def test_long_results_and_old_runs_are_paged_with_nothing_left_out(close):
    close.set_rates("USD")
    oldest, *_ = (close.issue("long") for _ in range(21))
    page = close.open("operator", "/reports/long", DESK)
    assert len(rows(page.locator("#issued"))) == 20
    page.get_by_role("link", name="Older").click()
    page.locator(f"#issued a[href$='runs/{oldest}']").click()
    seen = []
    for span in ("1 to 200", "201 to 400", "401 to 450"):
        expect(page.locator("#sheet-0 header")).to_contain_text(f"Rows {span} of 450")
        seen += [int(n) for (n,) in rows(page.locator("#sheet-0"))]
        if len(seen) < 450:
            page.get_by_role("link", name="Next rows").click()
    assert seen == list(range(450)) and rows(page.locator("#sheet-1")) == [["<b>"]]


def test_an_approver_waives_just_what_the_page_showed_and_then_renews_and_revokes_it(close):
    close.set_rates("USD", None)
    page = close.open("approver", "/waiting")
    fault, waiver = (page.locator(f"{part} .item", has_text="has_ccy") for part in ("#faults", "#lapsing"))
    expect(fault).to_contain_text(re.compile(r"1 of 2 rows.*at most 1 failing.*It blocks fx, series, long", re.S))

    def sign(days):
        page.get_by_label("Reason").fill("A known gap")
        page.get_by_label("Last day").fill(str(today() + timedelta(days)))
        page.get_by_role("button", name="Sign the waiver").click()

    fault.get_by_role("link", name="Waive").click()
    expect(page.get_by_text("at most 1 failing")).to_be_visible()
    close.set_rates("USD", None, None)
    sign(1)
    expect(page.get_by_role("alert")).to_contain_text("Nothing was signed")
    assert not close.is_open("fx")
    page.reload()
    sign(1)
    expect(waiver).to_contain_text("at most 2 failing")
    assert close.is_open("fx") and fault.count() == 0

    waiver.get_by_role("link", name="Renew").click()
    sign(30)
    in_force = page.locator("#waivers > .item", has_text="has_ccy")
    for left in (2, 1):
        expect(page.locator(".item:visible", has_text="A known gap")).to_have_count(left)
        assert waiver.count() == 0
        in_force.last.get_by_role("button", name="Revoke").click()
    expect(fault).to_be_visible()
    assert [each.state for each in waivers.list_waivers(close.bank.connect("approver"), RATES)] == ["revoked"] * 2
    assert not close.is_open("fx")


def test_an_edit_and_a_missing_day_wait_for_a_waiver_and_rows_that_are_set_aside_do_not(warehouse):
    day = today() - timedelta(3)
    partition = {"column": "day", "by": "day", "start": str(day)}
    tables = {
        GL: month_end.TABLES[GL],
        LOANS: {"file": "loans.csv", "quarantine": {"max_rate": 0.9}},
        PAYMENTS: {
            "file": "{date}.csv",
            "partition": partition,
            "no_file_on": [str(day + timedelta(n)) for n in (2, 3)],
        },
    }
    files = {"config/tables.yaml": {"tables": tables}, "config/reports.yaml": {}, f"{day}.csv": f"day\n{day}\n"}
    files |= {
        "loans.csv": "branch,n\nPalu,1\n,2\n",
        f"suites/{month_end.BOOK}.json": month_end.FILES[f"suites/{GL}.json"],
    }
    bank = warehouse(month_end.FILES | files)
    month_end.command(bank, "run")
    bank.connect("loader").execute("DELETE FROM gl WHERE unit = 'Palu'")
    approver = bank.connect("approver")
    faults = approver.call(ListOpenFaults()).faults
    assert [(str(each.table), each.what) for each in faults] == [(GL, "edited"), (PAYMENTS, str(day + timedelta(1)))]
    with console_of(bank) as console:
        for each in faults:
            assert "it lasts while these contents do" in console.text(
                f"/waive?table={each.table}&what={each.what}", "approver"
            )
            body = {
                "table": str(each.table),
                "what": each.what,
                "digest": each.digest,
                "reason": "Agreed",
                "until": None,
            }
            assert console.ask("POST", "/api/waivers", body).status_code == 403
            assert console.ask("POST", "/api/waivers", body, "approver").status_code == 204
        assert "Nothing waits for you" in console.text("/waiting", "approver")


def test_the_chain_shows_each_state_now_and_as_it_was_signed(close):
    behind = ["loaded from loans.csv", "a rule reads gl Verified", "loaded from gl.csv"]
    page = close.open("operator", "/reports/turnover", DESK)
    assert nodes(page) == [
        "report turnover Blocked",
        "reads book Verified",
        "built from loans Waived: agrees_with_gl",
        *behind,
        "reads payments Failed First broken link",
        "loaded from payments.csv",
    ]
    page.locator(".node.first a").click()
    expect(page.locator(".origin:target")).to_contain_text(re.compile(r"usual_volume.*payments.csv.*SHA-256", re.S))
    page.goto(f"/reports/exposure/runs/{close.january}")
    assert nodes(page) == ["report exposure Released", "reads book Verified", "built from loans Verified", *behind]

    text = close.console.text("/reports/exposure", "clerk")
    assert "a table that you may not read" in text and not re.search(r"\bgl\b", text)


def test_a_control_shows_its_breaks_or_its_band(close):
    page = close.open("approver", f"/tables/{LOANS}")
    page.locator("a[href^='/control?']").click()
    expect(page.get_by_role("heading", name="1 of 4 groups breaks")).to_be_visible()
    assert rows(page.locator("#breaks")) == [["Medan", "381,500,000.00", "380,000,000.00", "1,500,000.00"]]
    with page.expect_download() as download:
        page.get_by_role("link", name="All as CSV").click()
    assert download.value.path().read_text().splitlines()[1] == "Medan,381500000.00,380000000.00,1500000.00"

    page.goto(USUAL)
    found = waivers.preview_waiver(close.bank.connect("approver"), PAYMENTS, "usual_volume").found
    assert found.startswith("Observed 41, where") and rows(page.locator("#usual")) == [["12 Mar 2024", found]]
    inside = """(marks) => marks.map((mark) => [...document.querySelectorAll(".band")].some(
      (band) => band.isPointInFill(new DOMPoint(...["cx", "cy"].map((key) => parseFloat(mark.getAttribute(key)))))))"""
    assert page.locator(".mark").evaluate_all(inside)[-30:] == [True] * 29 + [False]


def test_with_no_partition_a_control_is_shown_against_the_snapshots_that_passed(close):
    for n in (100, 101, 150):
        close.bank.connect("loader").execute(f"CREATE OR REPLACE TABLE ticks AS SELECT {n} AS n")
        validate(close.bank, "ticks")
    page = close.open("operator", "/control?table=ticks&name=steady")
    assert rows(page.locator("#breaks")) == [["150", "101", "49"]]
    page.goto("/control?table=ticks&name=typical")
    expect(page.get_by_role("heading", name="Not judged: too little history")).to_be_visible()
    assert (page.locator(".mark").count(), page.locator(".band").count()) == (3, 0)
    assert close.console.ask("GET", "/control?table=ticks&name=other").status_code == 404


def test_a_controls_figures_are_withheld_under_a_missing_grant_a_row_filter_or_a_mask(close):
    def withheld(path, user):
        shown, csv = (
            close.console.ask("GET", each, user=user) for each in (path, path.replace("control", "breaks.csv"))
        )
        assert csv.status_code in (403, 409) and not re.search(r"Medan|381|Observed|<polygon", shown.text + csv.text)
        return shown.text

    assert "row filter" in withheld(BREAKS, "north") and "row filter" in withheld(USUAL, "north")
    assert "cannot be shown" in withheld(BREAKS, "clerk") and "You may not see this" in withheld(BREAKS, "cleo")
    tags = {"tags": {"books": {"mask": "null"}}, "columns": {f"{GL}.amount": "books"}}
    close.bank.write_files({"config/classification.yaml": tags})
    try:
        assert "masked" in withheld(BREAKS, "operator")
    finally:
        (close.bank.root / "config/classification.yaml").unlink()
