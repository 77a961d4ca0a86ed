"""What a rerun's bundle says of its original."""

import json

import pytest

from samerun import api
from samerun.core.formats.document import canonical
from samerun.core.formats.sealing import RELEASE
from samerun.errors import Refused, SamerunError
from support.simulator import (
    CANDIDATE,
    HINT,
    OTHER,
    PLAN,
    Simulator,
    envelope_of,
    forge,
    payload_of,
    read_zip,
    write_folder,
)

# Every cell is as declared, and yet an output is not the original's.
DISSENT = Simulator(outputs={"candidate": {"table.txt": b"another"}})
RUNS = {
    "same": Simulator(started="2030-01-01T00:00:00Z"),
    "different": Simulator(tests={"candidate": {HINT: "passed", OTHER: "failed"}}),
    "unknown": Simulator(errors={"candidate": "It timed out."}),
    "incomparable": Simulator(image_files={"opt/env/bin/python": "0" * 64}),
}


@pytest.mark.parametrize("result", RUNS)
def test_it_says_what_compare_says(result, honest, honest_zip, keys, tmp_path):
    rerun = RUNS[result].release(keys[1], tmp_path / "rerun.zip", honest)
    said = api.verify(rerun, keys[1].public_path).compared
    both = api.compare([honest_zip, rerun], [each.public_path for each in keys])
    assert said.result == both.result == result
    assert [(e.cell, e.result, e.differences) for e in said.cells] == [
        (e.cell, e.result, e.differences) for e in both.cells
    ]
    files = read_zip(rerun)
    assert payload_of(files[RELEASE], keys[1])["predicate"]["compared"] == result
    for page in ("README.md", "report.html"):
        assert f"Compared with the original: {result}" in files[page].decode()


def test_a_dissent_shows_though_every_cell_is_as_declared(honest, key, command, tmp_path):
    rerun = DISSENT.release(key, tmp_path / "rerun.zip", honest)
    said = command("verify", rerun, "--trust", key.public_path).stdout
    assert "As expected: yes" in said
    assert "Compared with the original: different; of the cells, 4 same, 2 different" in said
    assert "hints/candidate/3.11-linux-64: output table.txt: changed" in said
    document = json.loads(command("verify", rerun, "--trust", key.public_path, "--json").stdout)
    assert [cell["compared"] for cell in document["cells"]].count("different") == 2


def test_a_rerun_of_a_rerun_with_a_cell_in_error(honest, key, tmp_path):
    first = read_zip(RUNS["unknown"].release(key, tmp_path / "first.zip", honest))
    second = api.verify(Simulator().release(key, tmp_path / "second.zip", first), key.public_path)
    assert second.compared.counts == "4 same, 2 unknown"


def claiming_same(files, key):
    statement = payload_of(files[RELEASE], key)
    for each in (statement["predicate"], *statement["predicate"]["cells"].values()):
        each["compared"] = "same"
    return files | {RELEASE: envelope_of(statement, key)}


def with_own_results_as_the_originals(files, key):
    names = (f"{CANDIDATE}/run.json", f"{CANDIDATE}/verdict.json")
    return files | {f"original/{name}": files[name] for name in names}


def with_another_list(files, key):
    return files | {"original/SHA256SUMS": files["SHA256SUMS"]}


def without_the_dissenting_cell(files, key):
    return {path: data for path, data in files.items() if f"original/{CANDIDATE}" not in path}


def with_the_original_in_error(files, key):
    record = json.loads(files[f"original/{CANDIDATE}/run.json"]) | {"error": "It timed out."}
    del record["verdict"]
    return files | {f"original/{CANDIDATE}/run.json": canonical(record)}


@pytest.mark.parametrize(
    ("lie", "cause"),
    [
        (claiming_same, 'compared is "same"'),
        (with_own_results_as_the_originals, "not the one in original/SHA256SUMS"),
        (with_another_list, "original/SHA256SUMS: its SHA-256 is not the one in"),
        (without_the_dissenting_cell, "run.json: it is missing"),
        (with_the_original_in_error, "not the one in original/SHA256SUMS"),
    ],
)
def test_its_signer_cannot_hide_a_dissent(lie, cause, honest, key, tmp_path):
    files = read_zip(DISSENT.release(key, tmp_path / "rerun.zip", honest))
    assert api.verify(write_folder(forge(files, key), tmp_path / "control"), key.public_path)
    with pytest.raises(Refused, match=cause):
        api.verify(write_folder(forge(lie(files, key), key), tmp_path / "lie"), key.public_path)


def test_another_plan_is_no_rerun(honest, key, tmp_path):
    other = Simulator(plan=PLAN.replace("drops", "keeps"))
    with pytest.raises(SamerunError, match="not that of the bundle which this one claims to rerun"):
        other.release(key, tmp_path / "rerun.zip", honest)
