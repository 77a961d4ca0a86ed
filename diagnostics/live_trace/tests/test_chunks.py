"""The plain chunk check: the claim in its smallest form."""

import pytest

from live_trace.tests.support import HELLO_WORLD, check_counts, reading


@pytest.fixture(scope="module")
def counts(out):
    counted = [reading(case_id).requests.total_count for case_id in HELLO_WORLD]
    line = f'"Hello world" in 1 / 2 / 3 chunks is counted as {" / ".join(map(str, counted))}\n'
    (out / "chunks.txt").write_text(line)
    return dict(enumerate(counted, start=1))


@pytest.mark.parametrize("chunks", [1, 2, 3])
def test_hello_world_is_one_request(counts, chunks):
    check_counts("requests", [counts[chunks]], [1])
