import re

import pytest
from hypothesis import given, strategies as st

from samerun.reporting.cell_text import SafeStream

PIECES = [*"#[: \t\r\nxé\x1b\x07\x85", "::", "##[", "\x1b[31m", "\x1b[0m", "\x1b[2J", "\x1b[8m"]


def shown(pieces, in_colour):
    stream = SafeStream(in_colour)
    return "".join(map(stream.feed, pieces)) + stream.feed(b"", is_last=True)


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), st.booleans(), st.data())
def test_no_output_steers_a_terminal_or_github_wherever_it_is_cut(text, in_colour, data):
    output = text.encode()
    cut = data.draw(st.integers(0, len(output)))
    whole = shown([output], in_colour)
    assert shown([output[:cut], output[cut:]], in_colour) == whole
    assert shown([bytes([each]) for each in output], in_colour) == whole
    plain = re.sub("\x1b\\[(31|0)m", "", whole) if in_colour else whole
    assert plain.replace("\n", "").replace("\t", "").isprintable()
    assert "##[" not in plain and not re.search(r"^\s*::", plain, re.MULTILINE)


@pytest.mark.parametrize("colour", ["", "0", "01;31", "39;49;00", "38;5;8", "48;2;1;5;8", "94"])
def test_colours_pass_or_are_dropped(colour):
    output = f"a::b \x1b[{colour}mc\r\n".encode()
    assert shown([output], True) == f"a::b \x1b[{colour}mc\n"
    assert shown([output], False) == "a::b c\n"
