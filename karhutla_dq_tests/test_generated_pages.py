import re
from importlib import import_module

import pytest

from karhutla_dq_tests.projects import ROOT

GENERATORS = re.findall(r"-m (\S+) > (docs/\S+)", (ROOT / "Makefile").read_text())


@pytest.mark.parametrize(("module", "path"), GENERATORS)
def test_a_generated_page_is_current_and_explains_each_entry(module, path):
    page = import_module(module).page()
    assert (ROOT / path).read_text() == page, "Run `make docs`"
    if "| Meaning |" in page:
        unexplained = [row for row in page.splitlines() if row.startswith("| `") and not row.endswith(". |")]
        assert not unexplained, "Give each key a docstring, and each option a help, that ends in a full stop"
    anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"\n#+ (.*)", page)]
    assert len(set(anchors)) == len(anchors)
    assert set(re.findall(r"\]\(#(.*?)\)", page)) <= set(anchors)


def test_every_config_file_and_variable_that_the_code_names_is_listed():
    source = "".join(path.read_text() for path in (ROOT / "karhutla_dq").rglob("*.py"))
    page = (ROOT / "docs/config.md").read_text()
    files = set(re.findall(r'\.config\("(\w+)"', source))
    variables = set(re.findall(r"\b(?:KARHUTLA|DQ_EXECUTOR)_[A-Z_]+\b", source))
    assert files == set(re.findall(r"\n## (\w+)\.yaml", page))
    assert variables and not [name for name in variables if f"`{name}`" not in page]
