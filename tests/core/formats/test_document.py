"""Which documents can be encoded, which paths they may hold, and which a pattern selects."""

import re

import pytest
from hypothesis import given, strategies as st

from samerun.core.formats.document import canonical, check_path
from samerun.core.patterns import matches_path, select_paths


def joined(pieces):
    return st.lists(st.sampled_from(pieces), max_size=5).map("".join)


def test_the_canonical_form_has_no_nan():
    with pytest.raises(ValueError):
        canonical({"score": [float("nan")]})


@given(joined(["a", "/", ".", "..", "\n", "\x7f", "\xa0", "\udc80", " "]))
def test_only_plain_paths_pass(path):
    is_plain = {"", ".", ".."}.isdisjoint(path.split("/"))
    if is_plain and not re.search("[\n\x7f\udc80]", path):
        assert check_path(path) == path
    else:
        with pytest.raises(ValueError):
            check_path(path)


@given(
    joined(["a", "K", "é", "/", "/", ".", "*", "**", "?", "[a]"]),
    st.lists(joined(["a", "K", "\N{KELVIN SIGN}", "é", "e\N{COMBINING ACUTE ACCENT}", "/", "[a]"])),
)
def test_paths_are_selected_as_each_is_matched(pattern, paths):
    assert select_paths(pattern, paths) == [path for path in paths if matches_path(pattern, path)]
