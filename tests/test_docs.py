import json
import re

import pytest

from helpers import ROOT
from report import table_of

EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{index}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_runs(code):
    try:
        exec(code, {})
    except OSError:
        if "from_pretrained" not in code:
            raise
        pytest.skip("its model cannot be downloaded")


@pytest.mark.parametrize("table", ["gpu", "host", "model", "compiled", "cpu"])
def test_the_performance_page_has_the_stored_figures(table):
    results = json.loads((ROOT / "docs" / "benchmark" / "results.json").read_text())
    assert table_of(results[f"{table} bfloat16"]) in (ROOT / "docs" / "performance.md").read_text("utf-8")
