import re

import pytest

from helpers import ROOT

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
