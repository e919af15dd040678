import re

import pytest

from karhutla_dq_tests.orchestration.shop import failures, run
from karhutla_dq_tests.projects import ROOT

EXAMPLES = re.findall(r"```python\n(import dagster.*?)```", (ROOT / "docs/dagster.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("number", range(2))
def test_the_manuals_examples_run(shop, monkeypatch, number):
    monkeypatch.chdir(shop)
    module = {"__name__": "example"}
    exec(EXAMPLES[number], module)
    result = run(module["defs"])
    assert result.success, failures(result)
    assert result.get_asset_check_evaluations()
