"""Every Python block of the README and the guides runs, and prints what its comments say."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("doc/*.md"))]
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page(page, capsys):
    names = {"__name__": "manual"}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        if "import torch" in block:
            pytest.importorskip("torch")
        exec(compile(block, page.name, "exec"), names)
        promised = re.findall(r"^print\(.*\)  # (.*)$", block, re.MULTILINE)
        for said, found in zip(promised, capsys.readouterr().out.splitlines(), strict=True):
            if said.startswith("about "):
                assert float(found) == pytest.approx(float(said[6:]), rel=0.05)
            else:
                assert found == said
