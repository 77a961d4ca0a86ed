"""Commands under locales that are not UTF-8, and with streams that are closed, full or unread."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from support.project import GREETERS
from support.simulator import Simulator, read_zip, write_folder

ACCENTED = """
[checks.names]
inputs = ["données-日本.txt"]
command = ["sh", "-c", "cat données-* | tee /out/résumé.txt"]
outputs = ["résumé.txt"]
show = ["résumé.txt"]
"""
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0"}
needs_localedef = pytest.mark.needs("localedef")


@pytest.fixture(scope="module")
def latin_1(tmp_path_factory):
    folder, name = tmp_path_factory.mktemp("locales"), "en_US.ISO-8859-1"
    subprocess.run(["localedef", "-i", "en_US", "-f", "ISO-8859-1", folder / name], check=True)
    return {"LOCPATH": str(folder), "LC_ALL": name}


def run(project, *arguments, redirect="", env=None, **streams):
    """Run samerun with a shell's redirection, and keep its output as bytes."""
    return subprocess.run(
        ["sh", "-c", f'exec "$@" {redirect}', "sh", sys.executable, "-m", "samerun", *arguments],
        cwd=project.folder,
        env=os.environ | project.environment | (env or {}),
        **{"input": b"", "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams,
    )


@contextmanager
def unread_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as stream:
        yield stream


@pytest.fixture(params=["--help", "--version", "keygen", "verify", "--json"])
def printing(request, key, honest_zip):
    """A command that succeeds, for each way in which text reaches standard output."""
    verify = ["verify", honest_zip, "--trust", key.public_path]
    longer = {"keygen": ["keygen", "--show", key.public_path], "verify": verify}
    return (longer | {"--json": [*verify, "--json"]}).get(request.param, [request.param])


@pytest.mark.slow
def test_lost_output_gives_the_true_status(project, printing):
    usual = run(project, *printing)
    closed = run(project, *printing, redirect=">&- <&-")
    assert (closed.returncode, closed.stderr) == (0, usual.stderr)
    with unread_pipe() as pipe:
        unread = run(project, *printing, stdout=pipe)
    assert (unread.returncode, unread.stderr) == (141, usual.stderr)
    full = run(project, *printing, redirect=">/dev/full")
    assert full.returncode == 2
    assert full.stderr.removeprefix(usual.stderr).decode().splitlines() == [
        "Error: Standard output could not be written: No space left on device.",
        "Send it somewhere else.",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("arguments", "status"), [(["--no-such"], 2), (["--json"], 1)])
def test_a_failure_keeps_its_status_wherever_its_message_goes(project, key, arguments, status):
    command = ["verify", ".", "--trust", key.public_path, *arguments]
    usual = run(project, *command)
    for redirect in ("2>&-", "2>/dev/full"):
        done = run(project, *command, redirect=redirect)
        assert (done.returncode, done.stdout) == (status, usual.stdout)
    with unread_pipe() as pipe:
        assert run(project, *command, stdout=pipe, stderr=pipe).returncode == status


@pytest.mark.container
def test_a_release_is_finished_without_any_reader_or_stream(greeters):
    greeters.plan(GREETERS, '[checks.any]\ncommand = ["true"]')
    # The note about the new key is written before any cell starts.
    with unread_pipe() as pipe:
        done = run(greeters, "release", "--json", "--output", "unread.zip", stderr=pipe)
    assert done.returncode == 141 and len(json.loads(done.stdout)["cells"]) == 2
    closed = run(greeters, "release", "--output", "closed.zip", redirect="<&- >&- 2>&-")
    assert closed.returncode == 0
    public = f"{greeters.environment['XDG_DATA_HOME']}/samerun/personal.key.pub"
    greeters.samerun("compare", "unread.zip", "closed.zip", "--trust", public, "--threshold", 1)


@pytest.mark.container
def test_a_shell_ends_when_its_output_is_lost(greeters):
    greeters.plan(GREETERS, '[checks.any]\ncommand = ["true"]')
    with unread_pipe() as pipe:
        unread = run(greeters, "shell", input=b"yes\n", stdout=pipe)
    assert unread.returncode == 141 and b"Error" not in unread.stderr
    full = run(greeters, "shell", input=b"yes\n", redirect=">/dev/full")
    assert full.returncode == 2 and b"Standard output could not be written" in full.stderr
    assert run(greeters, "shell", input=b"echo x; exit 7\n", redirect=">&-").returncode == 7
    assert run(greeters, "shell", redirect="<&-").returncode == 0


@pytest.mark.container
@needs_localedef
def test_the_locale_changes_what_is_shown_and_no_verdict(greeters, latin_1):
    greeters.plan(GREETERS, ACCENTED)
    greeters.write("données-日本.txt", "café 日\n")
    verdicts = set()
    for env, mark, shown in [
        ({"LC_ALL": "C.UTF-8"}, "✓ ".encode(), "café 日".encode()),
        (latin_1, b"+ ", b"caf\xe9 \\u65e5"),
        (ASCII, b"+ ", b"caf\\u00e9 \\u65e5"),
        ({"LC_ALL": "C"}, b"+ ", b"caf\\u00e9 \\u65e5"),
    ]:
        done = run(greeters, "run", "--fresh", "--snapshot", "new", env=env)
        assert done.returncode == 0 and mark in done.stdout and shown in done.stdout, done
        (verdict,) = greeters.folder.glob(".samerun/*/cells/names/new/*/verdict.json")
        verdicts.add(verdict.read_bytes())
    assert len(verdicts) == 1


@needs_localedef
def test_a_folder_with_accents_verifies_under_any_locale(project, key, latin_1):
    bundle = Simulator(inputs={"é-日.txt": b""}).release(key, project.folder / "hints.zip")
    write_folder(read_zip(bundle), project.folder / "dépôt")
    for env in (latin_1, ASCII):
        command = ["verify", "dépôt", "--trust", key.public_path, "--json", "--in-toto"]
        assert json.loads(run(project, *command, env=env).stdout)["in_toto"]["agrees"]


@needs_localedef
def test_arguments_are_shown_as_they_were_typed(project, key, honest_zip, latin_1):
    trust = ["--trust", key.public_path]
    assert b"caf\xe9 does not" in run(project, "verify", b"caf\xe9", *trust, env=latin_1).stderr
    assert b"'caf\xe9'" in run(project, "why", honest_zip, b"caf\xe9", *trust, env=latin_1).stderr
