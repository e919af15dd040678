"""The manual's commands run and print what its pages show, and its links lead somewhere."""

import re
import subprocess
import sys

import pytest

from karhutla_dq_tests.guides import Reader, blocks
from karhutla_dq_tests.projects import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Their commands need a server or a set-up that another test has, which runs them.
FOLLOWED_ELSEWHERE = {
    "auditor.md",
    "month-end.md",
}
GUIDES = [page for page in PAGES if blocks(page, "console") and page.name not in FOLLOWED_ELSEWHERE]


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_the_commands_print_what_the_page_shows(tmp_path, page):
    assert Reader(tmp_path).follow(page).statuses
    if page.name == "README.md":
        (script,) = blocks(page, "python")
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("block", "complaint"), [("$ echo one\ntwo\n", "did not print"), ("$ false\n", "exited with 1")]
)
def test_a_page_that_shows_what_does_not_happen_fails(tmp_path, block, complaint):
    (tmp_path / "page.md").write_text(f"```console\n{block}```\n")
    with pytest.raises(AssertionError, match=complaint):
        Reader(tmp_path).follow(tmp_path / "page.md")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """The names that GitHub gives a page's headings. A repeated one gets a number."""
    headings = [re.sub(r"\]\(.*?\)", "", each) for each in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)]
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{name}-{count}" if (count := names[:at].count(name)) else name for at, name in enumerate(names)}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)", re.sub(r"`[^`]*`", "", prose(page))):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    listed = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in listed] == []
