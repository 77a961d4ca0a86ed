"""The committed result, which old readers are asked to open, is what the candidate writes."""

from live_trace.saved_result import COMMITTED, save
from live_trace.tests.support import reading


def test_writes_the_committed_result_again(out, tmp_path):
    written = save("text-2", reading("text-2").invocations, tmp_path)
    (out / "saved.evalset_result.json").write_text(written)
    assert written.encode() == COMMITTED.read_bytes()
