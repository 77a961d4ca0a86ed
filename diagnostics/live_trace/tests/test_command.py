"""`python -m live_trace` on a user's own file."""

import json

from live_trace.__main__ import main


def test_prints_the_counts_and_exits_0_whatever_expect_says(tmp_path, capsys):
    spoken = [{"user": "Hi"}, {"audio": "ab"}, {"done": True}, {"user": "Bye"}]
    cases = [{"id": "mine", "steps": spoken, "expect": {"requests": [7]}}]
    path = tmp_path / "mine.json"
    path.write_text(json.dumps({"cases": cases}))

    assert main([str(path)]) == 0
    counted = json.loads(capsys.readouterr().out)
    assert counted == {"mine": {"requests": [1, 0], "tokens": [None, None]}}
