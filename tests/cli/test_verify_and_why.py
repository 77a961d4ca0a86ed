"""verify and why, as a user types them."""

import json
import os

import pytest

from support.simulator import BASELINE, HINT, PLAN, Simulator, sha256, write_folder

HOSTILE = "\x1b]0;title\x07[bold]:x:\u202e"


def test_verify_shows_the_claim_the_cells_and_the_signer(command, honest_zip, key):
    done = command("verify", honest_zip, "--trust", key.public_path)
    assert done.returncode == 0
    assert "drops optimizer hints" in done.stdout
    assert done.stdout.count("1 failed as declared, 1 passed") == 4
    assert f"Authentic: yes, signed by the Ed25519 key {key.public.fingerprint}" in done.stdout
    assert "As expected: yes" in done.stdout
    assert "is not one that samerun has shipped" in done.stdout


@pytest.mark.slow
def test_verify_reports_authentic_and_as_expected_apart(command, honest, key, tmp_path):
    surprising = Simulator(tests={"baseline": {HINT: "passed"}}).release(key, tmp_path / "x.zip")
    changed = write_folder(honest | {"report.html": b""}, tmp_path / "changed")
    for bundle, due in ((surprising, (True, False)), (changed, (False, None))):
        done = command("verify", bundle, "--trust", key.public_path, "--json")
        document = json.loads(done.stdout)
        assert (done.returncode, document["authentic"], document["as_expected"]) == (1, *due)
    assert "report.html: it was changed" in done.stderr


def test_verify_without_trust(command, honest_zip):
    done = command("verify", honest_zip)
    assert done.returncode == 1 and "--trust" in done.stderr


def test_why_leads_from_a_test_to_all_that_it_rests_on(command, honest, honest_zip, key):
    done = command("why", honest_zip, "*::test_hint", "--trust", key.public_path)
    assert done.returncode == 0 and "test_other" not in done.stdout
    for words in (f"{HINT}  failed", "also drops hints.", "dropped  held", "hint was dropped"):
        assert words in done.stdout
    for path in (
        f"{BASELINE}/verdict.json",
        f"{BASELINE}/out/table.txt",
        "inputs/test_hints.py",
        "sources/baseline/tidy/core.py",
        "sources/candidate/tidy/core.py",
        "patches/mutant.diff",
        "harness/main.py",
        *(path for path in honest if path.endswith("manifest.json")),
    ):
        assert sha256(honest[path]) in done.stdout, path
    assert done.stdout.count("file test_hints.py") == 1
    listed = command("why", honest_zip, "*::test_hint", "--json", "--trust", key.public_path).stdout
    packages = [path for path in honest if path.startswith(("packages/pypi", "packages/linux"))]
    assert packages and all(sha256(honest[path]) in listed for path in packages)
    assert "packages, which --json lists" in done.stdout


def test_why_takes_part_of_an_id_and_says_when_nothing_matches(command, honest_zip, key):
    done = command("why", honest_zip, "other", "--trust", key.public_path, "--json")
    assert [cell["steps"][0]["note"] for cell in json.loads(done.stdout)["cells"]] == ["passed"] * 6
    done = command("why", honest_zip, "typo", "--trust", key.public_path)
    assert done.returncode == 2 and HINT in done.stderr


@pytest.mark.slow
def test_a_bundles_text_cannot_steer_the_terminal(command, honest_zip, key, tmp_path):
    bundle = Simulator(
        plan=PLAN.replace('"Release', json.dumps(HOSTILE)[:-1]),
        tests={"baseline": {HINT: "failed", HOSTILE: "failed"}},
        messages={"baseline": {HOSTILE: HOSTILE}},
        outputs={"baseline": {"table.txt": HOSTILE.encode()}},
    ).release(key, tmp_path / "x.zip")
    colourful = os.environ | {"FORCE_COLOR": "1"}
    for words in (["verify", bundle], ["why", bundle, "*"], ["compare", honest_zip, bundle]):
        shown = command(*words, "--trust", key.public_path, env=colourful).stdout
        assert "\\x1b]0;title\\x07[bold]:x:\\u202e" in shown
        assert "\x1b]" not in shown and "\u202e" not in shown


def test_why_points_to_the_trace_of_one_test_among_many(command, key, tmp_path):
    bundle = Simulator(
        plan=PLAN.replace('outputs = ["table.txt"]', 'outputs = ["table.txt", "traces"]'),
        tests={"candidate": {"t.py::test_case[case-9]": "passed"}},
        outputs={"candidate": {f"traces/case-{n}.json": b"%d" % n for n in range(100)}},
    ).release(key, tmp_path / "x.zip")
    shown = command("why", bundle, "[case-9]", "--trust", key.public_path).stdout
    assert f"out/traces/case-9.json  named after this test  sha256:{sha256(b'9')}" in shown
    assert "case-90" not in shown and "90 more" in shown
