"""Runs the Python blocks of the diagnostic's page: the shared set-up, then each fault's lines."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[3] / "docs/explanation/live-trace.md").read_text()
SET_UP, *BLOCKS = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
FAULTS = re.findall(r"^\*\*(\d+)\. ", PAGE, re.MULTILINE)


@pytest.mark.parametrize(("fault", "block"), list(zip(FAULTS, BLOCKS, strict=True)), ids=FAULTS)
def test_prints_what_the_page_says(fault, block, capsys):
    said = re.findall(r"# prints (.*?), not ", block)
    assert said, f"fault {fault} does not say what it prints"
    exec(SET_UP + block, {"__name__": "reproduction"})
    assert capsys.readouterr().out.splitlines() == said
