"""The command that an audit's cells run."""

import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import samerun
from samerun.audit.comparison import harmless
from samerun.audit.comparison.__main__ import NotConfirmed, main
from support.distributions import COMMITTED, PURE, SDIST, TOP, WHEEL_FILES, tar_entry

PACKAGE = Path(samerun.__file__).parent
WHEEL_COMMAND = ["wheel", PURE, "--rebuilt", "dist", "--output", "result.txt"]


@pytest.fixture(autouse=True)
def cell(shelf, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("dist").mkdir()
    shelf.wheel().path.rename(f"dist/{PURE}")


def test_it_runs_with_only_its_own_files_and_the_standard_library(shelf):
    shared = [PACKAGE / "errors.py", PACKAGE / "verify/strictzip.py"]
    for source in [*PACKAGE.glob("audit/comparison/*.py"), *shared]:
        copy = "samerun" / source.relative_to(PACKAGE)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)
    shelf.wheel(year=1999).path.rename(PURE)
    command = [sys.executable, "-SE", "-m", "samerun.audit.comparison", *WHEEL_COMMAND]
    subprocess.run(command, check=True)
    assert Path("result.txt").read_bytes() == b"same-contents\n"


def test_a_difference_is_written_as_ascii_and_raised(shelf):
    shelf.wheel({**WHEEL_FILES, "\u202eevil.py": b"", "demo.pth": b""}).path.rename(PURE)
    with pytest.raises(NotConfirmed, match=r"^differs: changed demo.pth; added \\u202eevil.py$"):
        main(WHEEL_COMMAND)
    assert Path("result.txt").read_text() == "differs\nchanged demo.pth\nadded \\u202eevil.py\n"


def test_a_result_below_the_expected_one_fails(shelf):
    shelf.wheel(year=1999).path.rename(PURE)
    with pytest.raises(NotConfirmed, match=r"^same-contents: the plan expects identical"):
        main([*WHEEL_COMMAND, "--at-least", "identical"])


def test_an_sdist_is_held_against_a_folder_of_the_commit(shelf):
    for path, data in {**COMMITTED, "notes": b"notes"}.items():
        Path("commit/sub", path).parent.mkdir(parents=True, exist_ok=True)
        Path("commit/sub", path).write_bytes(data)
    shelf.sdist(COMMITTED).path.rename(f"dist/{SDIST}")
    shelf.sdist({**COMMITTED, "notes": b"notes"}).path.rename(SDIST)
    command = ["sdist", SDIST, "--source", "commit", "--project", "sub", "--output", "result.txt"]
    main([*command, "--rebuilt", "dist"])
    assert Path("result.txt").read_text() == "same-contents\n"
    with pytest.raises(NotConfirmed, match=r"^unknown: "):
        main(command)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (b"", "^unknown: .*compared with nothing"),
        (tar_entry(f"{TOP}/LICENSE"), "^differs: ambiguous .*twice"),
        (tar_entry(f"{TOP}/holes", type=tarfile.GNUTYPE_SPARSE), "^unknown: .*sparse"),
    ],
    ids=["sound", "ambiguous", "past the limits"],
)
def test_reading_alone_never_confirms_a_file(shelf, extra, message):
    shelf.sdist(extra=extra).path.rename(SDIST)
    with pytest.raises(NotConfirmed, match=message):
        main(["read", SDIST, "--output", "result.txt"])


def test_the_manual_lists_every_harmless_difference():
    manual = Path(__file__).parents[3] / "docs/reference/audit-comparison.md"
    text = manual.read_text(encoding="utf-8")
    assert [reason for reason in harmless.ALL if f"| {reason} |" not in text] == []
