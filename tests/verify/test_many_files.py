"""A bundle of many files, which a second process hashes, gets the same answers as on one core."""

import subprocess
import sys
import zipfile

import pytest

from support.simulator import Simulator, read_zip, write_folder

VERIFY = """
import os, sys
if sys.argv.pop(1) == "one core":
    os.sched_getaffinity = lambda _: {0}
else:
    os.sched_getaffinity = lambda _: {0, 1}
    os.register_at_fork(after_in_parent=lambda: print("forked"))
from samerun.cli import main
main()
"""


@pytest.fixture(scope="module")
def files(key, tmp_path_factory):
    simulator = Simulator(inputs={f"data/{number}": b"%d" % number for number in range(2000)})
    return read_zip(simulator.release(key, tmp_path_factory.mktemp("many") / "x.zip"))


@pytest.mark.parametrize("form", ["folder", "zip"])
@pytest.mark.parametrize(
    "changed",
    [[], ["inputs/data/1999"], ["inputs/data/7", "samerun.toml"]],
    ids=["none", "one", "two"],
)
def test_every_file_is_checked(files, key, tmp_path, form, changed):
    files = files | {path: files[path][:-1] + b"!" for path in changed}
    if form == "folder":
        write_folder(files, tmp_path / form)
    else:
        with zipfile.ZipFile(tmp_path / form, "w") as archive:
            for path, data in files.items():
                archive.writestr(path, data)
    (tmp_path / "key.pub").write_text(key.public.pem)

    def verify(cores):
        command = [sys.executable, "-c", VERIFY, cores, "verify", form, "--trust", "key.pub"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    status, out, err = verify("one core")
    assert status == (1 if changed else 0)
    assert (f"{changed[0]}: it was changed" if changed else "Authentic: yes") in out + err
    assert verify("two cores") == (status, f"forked\n{out}", err)
