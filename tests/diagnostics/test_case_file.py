"""The case file's reader: what it accepts, and how it names what it refuses."""

import json

import pytest
from hypothesis import given, settings, strategies as st

from live_trace.cases import MAX_FILE_BYTES, MAX_STEPS, CaseFileError, Step, load_cases, parse_cases

HI = {"user": "Hi"}


def file_with(*steps, **keys):
    case = {"id": "mine", "steps": [HI, *steps], **keys}
    return json.dumps({"cases": [case]}, indent=1, ensure_ascii=False).encode()


def refusal(data):
    with pytest.raises(CaseFileError) as raised:
        parse_cases(data, "mine.json")
    return str(raised.value)


def test_a_case_needs_only_an_id_and_steps():
    (case,) = parse_cases(file_with({"text": ""}), "mine.json")
    assert (case.transport, case.session_ids, case.is_limit) == ("live", True, False)
    assert case.steps[1].is_message


def test_a_whole_number_may_have_a_point():
    with_points = file_with({"usage": {"in": 10.0, "out": 5.0}}, expect={"tokens": [15.0]})
    (case,) = parse_cases(with_points, "mine.json")
    assert (case.steps[1].usage.tokens, case.expect.tokens) == (15, [15])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(encoding):
    clean = file_with({"text": "café"})
    saved = clean.decode().replace("\n", "\r\n").encode(encoding)
    assert parse_cases(saved, "a") == parse_cases(clean, "b")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"txet": "a"}, "steps[1].txet: unknown key; did you mean text?"),
        ({"Done": True}, "steps[1].Done: unknown key; did you mean done?"),
        ({"usage": {"in": 1, "outt": 2}}, "steps[1].usage.outt: unknown key; did you mean out?"),
        ({"text": 5}, "steps[1].text: Input should be a valid string"),
        ({"done": "false"}, "steps[1].done: Input should be a valid boolean"),
        ("done", "steps[1]: should be a JSON object"),
        ({}, "steps[1]: the step does nothing"),
        ({"conn": "b", "done": False}, "steps[1]: the step does nothing"),
        ({"usage": {"in": 1}}, "steps[1].usage: give both in and out, or only total"),
        ({"usage": {"in": 1, "out": 2, "total": 4}}, "steps[1].usage: total is not in + out"),
        ({"usage": {"total": -1}}, "steps[1].usage.total: Input should be greater"),
        ({"usage": {"total": 1.5}}, "steps[1].usage.total: Input should be a valid integer"),
        ({"drop": True}, "steps[1].drop: Input should be a valid integer"),
        ({"audio_hex": "abc"}, "steps[1].audio_hex: write two hex digits for each byte"),
        ({"audio": "a", "audio_hex": "61"}, "steps[1]: give audio or audio_hex"),
        ({"user": "Hi", "text": "a"}, "steps[1]: user is no part of a server message"),
        ({"text": "a", "author": "User"}, "steps[1]: author: ADK keeps this name"),
    ],
)
def test_a_malformed_step_is_named_with_its_case_and_field(step, message):
    assert refusal(file_with(step)).startswith(f"mine.json: case 'mine': {message}")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (file_with(steps=[{"text": "a"}]), "case 'mine': steps[0]: start with a user step"),
        (file_with({"drop": 1006}, {"text": "a"}), "case 'mine': steps[2].conn: steps[1] closed"),
        (file_with({"heard": "a"}, transport="sse"), "case 'mine': steps[1].heard: SSE has no"),
        (file_with(transport="grpc"), "case 'mine': transport: Input should be 'live' or 'sse'"),
        (file_with(id=None), "cases[0]: id: Input should be a valid string"),
        (b'{"cases": [{"id": "mine"}]}', "case 'mine': steps: missing"),
        (
            b'{"cases": [{"id": "mine", "steps": [{"user": "a", "user": "b"}]}]}',
            "case 'mine': steps[0].user: given more than once",
        ),
        (
            b'{"cases": [{"id": "mine", "steps": [{"user": "\\ud800"}]}]}',
            "case 'mine': steps[0].user: Input should be a valid string",
        ),
        (
            json.dumps({"cases": [{"id": "twin", "steps": [HI]}] * 2}).encode(),
            "case 'twin': id: used 2 times",
        ),
        (b'{"format": 2, "other": 1}', "format 2 is newer than format 1"),
        (b"[]", "not a case file"),
        (b'{"cases": [}', "not JSON: Expecting value: line 1 column 12"),
        (b'{"cases": "caf\xe9"}', "byte 14 is not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b" " * (MAX_FILE_BYTES + 1), "larger than 16 MiB"),
        (file_with(*[HI] * MAX_STEPS), "case 'mine': steps: List should have at most 5000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_file_is_named_with_the_cause(data, message):
    assert refusal(data).startswith(f"mine.json: {message}")


def test_every_malformed_case_is_named_at_once():
    cases = [{"id": name, "steps": [HI, {"txet": "a"}]} for name in ("one", "two")]
    first, second = refusal(json.dumps({"cases": cases}).encode()).splitlines()
    assert "'one'" in first
    assert "'two'" in second


def test_a_files_text_cannot_drive_the_terminal():
    message = refusal(file_with({"\x1b[2J\n": 1}, id="\x1b]0;title\x07"))
    assert message.isprintable()


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(CaseFileError, match=r"absent\.json: No such file"):
        load_cases(tmp_path / "absent.json")


KEYS = st.sampled_from([*Step.model_fields, "in", "out", "total", "steps", "id", "cases", "other"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.dictionaries(KEYS, VALUES, max_size=2), max_size=3))
def test_any_steps_are_all_kept_or_refused_by_case(steps):
    try:
        (case,) = parse_cases(file_with(*steps), "mine.json")
    except CaseFileError as error:
        assert all(line.startswith("mine.json: case 'mine': ") for line in str(error).split("\n"))
    else:
        assert len(case.steps) == len(steps) + 1
