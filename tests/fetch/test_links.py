"""The quick ways to read a page, with unearth and packaging as the oracles."""

import dataclasses
import json
from contextlib import suppress

from hypothesis import given, settings, strategies as st
from packaging.utils import parse_wheel_filename
from unearth import Link
from unearth.collector import IndexPage, parse_json_response

from samerun.fetch.links import links_in_json
from samerun.lock.releases import parse_wheel_name

STARTS = ["https://host/", "http://host:8/", "https://u:p@host/", "//host/", "/", "../../", ""]
PIECES = ["toy-1.0", ".whl", "/", "..", "+cpu", "%2B", "%2F", "!", ";", "?", "#", "a=b", " ", "é"]
URLS = st.builds(
    lambda start, pieces: start + "".join(pieces),
    st.sampled_from(STARTS),
    st.lists(st.sampled_from(PIECES), max_size=5),
)
DETAILS = {
    "yanked": st.sampled_from([True, False, "broken", ""]),
    "requires-python": st.sampled_from([None, ">=3.9"]),
    "core-metadata": st.sampled_from([False, True, {"sha256": "0"}]),
    "data-dist-info-metadata": st.just(True),
    "hashes": st.just({"sha256": "0"}),
    "upload-time": st.sampled_from([None, "2025-02-28T10:15:49.396056Z", "2025-02-28T10:15:49Z"]),
}


@settings(derandomize=True, max_examples=400)
@given(st.fixed_dictionaries({"url": URLS}, optional=DETAILS))
def test_a_page_in_json_has_the_links_that_unearth_finds(file):
    content = json.dumps({"files": [file]}).encode()
    page = IndexPage(Link("https://host/simple/toy/"), content, None, "")

    def facts(links):
        return [(dataclasses.astuple(link), link.filename) for link in links]

    assert facts(links_in_json(page)) == facts(parse_json_response(page))


@settings(derandomize=True, max_examples=400)
@given(
    st.sampled_from(["toy-", "A_b-", "a__b-", "-", ""]),
    st.sampled_from(["1.0-", "1!2+cpu-", "new-", ""]),
    st.sampled_from(["", "", "1-", "2b-", "b-", "1-2-"]),
    st.sampled_from(["py3-none-any", "py2.py3-none-any", "none-any", "cp39-abi3-linux_x86_64"]),
)
def test_a_wheel_s_name_is_read_as_packaging_reads_it(name, version, build, tags):
    def outcome(parse):
        with suppress(ValueError):
            return parse(f"{name}{version}{build}{tags}.whl")
        return "invalid"

    assert outcome(parse_wheel_name) == outcome(parse_wheel_filename)
