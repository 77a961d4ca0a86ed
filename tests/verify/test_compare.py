import io
import itertools
import json
from dataclasses import replace

import pytest
from rich.console import Console

from samerun import api
from samerun.cli.comparison import show_comparison
from samerun.core.trust.policy import TrustPolicy
from samerun.core.trust.verify import verify_bundle
from samerun.errors import Exit
from samerun.verify.compare import compare_bundles
from support.simulator import HINT, OTHER, PLAN, MemoryBundle, Simulator, read_zip, sha256

DISSENT = Simulator(tests={"candidate": {HINT: "passed", OTHER: "failed"}})
CRASH = Simulator(errors={"candidate": "It timed out."})

pytestmark = pytest.mark.slow


@pytest.fixture
def compared(keys, tmp_path):
    """Compares runs, each signed by the next key, and returns the status and what was printed."""

    def run(*simulators, signers=(0, 1, 2), trusted=(0, 1, 2), threshold=2):
        paths = [
            simulator.rerun(keys[signer], tmp_path / f"{number}.zip")
            for number, (simulator, signer) in enumerate(zip(simulators, signers, strict=False))
        ]
        console = Console(file=io.StringIO(), soft_wrap=True)
        comparison = api.compare(paths, [keys[n].public_path for n in trusted], threshold=threshold)
        show_comparison(comparison, console)
        return comparison.exit_status, console.file.getvalue()

    return run


def table(data):
    return Simulator(outputs={"candidate": {"table.txt": data}})


def test_two_keys_that_agree(compared, keys):
    status, text = compared(Simulator(), Simulator(started="2030-01-01T00:00:00Z", full=True))
    assert status == Exit.OK
    assert "2 keys claim the same verdict in every cell." in text
    assert keys[0].public.fingerprint in text and keys[1].public.fingerprint in text


def test_one_key_counts_once(compared):
    runs = (Simulator(), Simulator(started="2030-01-01T00:00:00Z"))
    status, text = compared(*runs, signers=(0, 0), trusted=(0, 0))
    assert status == Exit.UNKNOWN
    assert "1 key claims" in text and "the threshold is 2" in text
    assert compared(*runs, signers=(0, 0), threshold=1)[0] == Exit.OK


def test_one_trusted_dissent_defeats_a_threshold_that_is_met(compared):
    status, text = compared(Simulator(), Simulator(), DISSENT)
    assert status == Exit.DISAGREES
    assert f"[1] -> [3] test {OTHER}: passed -> failed" in text


def test_an_untrusted_bundle_is_named_and_counts_neither_way(compared):
    status, text = compared(Simulator(), Simulator(), DISSENT, trusted=(0, 1))
    assert status == Exit.OK
    assert "counts neither way" in text and "2.zip" in text
    assert compared(Simulator(), Simulator(), trusted=(0,))[0] == Exit.UNKNOWN
    assert compared(Simulator(), Simulator(), trusted=(2,), threshold=1)[0] == Exit.UNKNOWN


def test_agreeing_on_a_surprise_is_agreement(compared):
    status, text = compared(DISSENT, DISSENT)
    assert status == Exit.OK and "not every verdict is as the plan declares" in text


def test_a_cell_that_is_missing_or_in_error_is_unknown(compared):
    status, text = compared(Simulator(), CRASH)
    assert status == Exit.UNKNOWN and "[2] error: It timed out." in text
    assert compared(CRASH, CRASH)[0] == Exit.UNKNOWN
    fewer = Simulator(plan=PLAN.replace("show =", 'python = "3.11"\nshow ='))
    status, text = compared(fewer, Simulator())
    assert status == Exit.UNKNOWN and "[1] missing" in text


@pytest.mark.parametrize(
    ("changes", "lines"),
    [
        ({"inputs": {"test_hints.py": b"x"}}, ["the inputs of hints: ", "test_hints.py changed"]),
        ({"local": {"new.py": b""}}, ["sources: ", "new.py, tidy/core.py changed"]),
        ({"harness": {"main.py": b""}}, ["field harness", "file main.py changed"]),
        (
            {"plan": PLAN.replace("show =", 'env = {MODE = "x"}\nshow =')},
            ['field environment.MODE: absent -> "x"'],
        ),
        (
            {"image_files": {"opt/env/bin/python": sha256(b"other")}},
            ["field image", "layer conda changed", "file opt/env/bin/python changed"],
        ),
        (
            {"pytest_version": "9.0"},
            ["packages: pytest ", " -> 9.0"],
        ),
        (
            {"platform": "linux-aarch64", "plan": f'platforms = "linux-aarch64"\n{PLAN}'},
            ["outcomes on linux-aarch64 agree with those on linux-64"],
        ),
    ],
)
def test_another_experiment_is_incomparable_and_the_cause_is_named(compared, changes, lines):
    status, text = compared(Simulator(), replace(Simulator(), **changes))
    assert status == Exit.DISAGREES and "Incomparable" in text
    assert [line for line in lines if line not in text] == []


def test_a_comment_in_the_plan_changes_nothing(compared):
    assert compared(Simulator(), Simulator(plan=f"# note\n{PLAN}"))[0] == Exit.OK


def test_a_failure_for_another_reason_is_different(compared):
    status, text = compared(Simulator(), Simulator(messages={"baseline": {HINT: "ImportError"}}))
    assert status == Exit.DISAGREES and f"{HINT}: match held -> match failed" in text


@pytest.mark.parametrize(
    ("one", "other", "lines"),
    [
        (b"a\n" * 999 + b"0.25\n", b"a\n" * 999 + b"0.75\n", ["line 1000", "-0.25", "+0.75"]),
        (b"x" * 999 + b"left", b"x" * 999 + b"right", ["column 1000", "xleft", "xright"]),
        (b"a\n", b"a\r\n", ["+a\\r"]),
        (b"a\n", b"\x1b[2J\n", ["+\\x1b[2J"]),
        (b"\0", b"\0\0", ["1 bytes -> 2 bytes"]),
        (b"a\n" * 999, b"b\n" * 999, ["more"]),
    ],
    ids=["late", "long-line", "crlf", "escape", "binary", "all-over"],
)
def test_a_differing_output_gets_a_short_diff(compared, one, other, lines):
    status, text = compared(table(one), table(other))
    assert status == Exit.DISAGREES and "output table.txt: changed" in text
    assert [line for line in lines if line not in text] == []
    assert len(text) < 3000


def test_every_mix_of_up_to_three_runs_in_every_order(keys, tmp_path):
    runs = {"same": Simulator(), "dissent": DISSENT, "crash": CRASH, "other": Simulator(local={})}
    bundles = {
        (kind, number): verify_bundle(
            MemoryBundle(read_zip(run.rerun(key, tmp_path / "x.zip"))),
            TrustPolicy.of(key.public),
        )
        for kind, run in runs.items()
        for number, key in enumerate(keys[:2])
    }
    for size in (1, 2, 3):
        for mix in itertools.product(bundles, repeat=size):
            kinds, signers = map(set, zip(*mix, strict=True))
            if "other" in kinds and len(kinds) > 1:
                due = "incomparable"
            elif kinds >= {"same", "dissent"}:
                due = "different"
            else:
                due = "unknown" if "crash" in kinds or len(signers) < 2 else "same"
            assert compare_bundles([bundles[each] for each in mix], 2).result == due, mix


def test_the_command(command, honest_zip, keys, tmp_path):
    other = DISSENT.release(keys[1], tmp_path / "other.zip")
    trust = ["--trust", keys[0].public_path, "--trust", keys[1].public_path]
    done = command("compare", honest_zip, other, *trust, "--json")
    document = json.loads(done.stdout)
    assert (done.returncode, document["result"], document["keys"]) == (1, "different", 2)
    assert document["cells"][2]["findings"][0]["name"] == OTHER
    assert command("compare", honest_zip, honest_zip, *trust).returncode == 3
    assert command("compare", honest_zip, *trust).returncode == 2
