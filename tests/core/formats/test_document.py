"""The quick forms of encoding and matching give what the plain ones do."""

import json
import re
from contextlib import suppress

import pytest
from hypothesis import given, strategies as st

from samerun.core.formats import sealing
from samerun.core.formats.cells import Cell
from samerun.core.formats.document import Malformed, canonical, check_path
from samerun.core.patterns import matches_path, select_paths
from samerun.errors import Exit

TEXT = st.text(st.characters() | st.sampled_from('\n"\\\x7f\ud800'), max_size=5)
ODD = st.sampled_from([Exit.OK, Cell("a", "b", "3.12", "linux-64"), {2: [1], 1: {}}])
SCALARS = st.none() | st.booleans() | st.integers() | TEXT | ODD
JSON = st.recursive(
    SCALARS | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(TEXT, inner),
)


def joined(pieces):
    return st.lists(st.sampled_from(pieces), max_size=5).map("".join)


@given(JSON)
def test_the_canonical_form_is_that_of_pythons_json(value):
    assert canonical(value) == json.dumps(value, sort_keys=True, indent=2).encode() + b"\n"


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


NAMES = joined(["a", "a", "/", ".", "..", ":", "\\", "\n", "a/" * 40, "\u4e00" * 120])


@given(st.lists(NAMES, max_size=3))
def test_names_are_checked_together_as_each_is_alone(names):
    def passes(check, argument):
        with suppress(Malformed):
            check(argument)
            return True
        return False

    alone = [passes(sealing.check_entry_name, name) for name in names]
    assert passes(sealing.check_entry_names, names) == all(alone)
