"""Call one hook of the project's build back end (PEP 517) on /src, leaving the result in /out."""

import gc
import importlib
import itertools
import json
import os
import re
import sys
import tempfile
from functools import reduce
from typing import Any

TRACKED_FILES = "/run/samerun/tracked.json"
SETTINGS = "/run/samerun/build.json"
COMPILED = "/run/samerun/compiled"  # the host makes this folder if it keeps what is compiled
GIT_FILES = re.compile(r"\.git/(HEAD|index|packed-refs|refs/)")
SIGUSR1 = 10


def tracked_files(folder: str = "") -> list[str]:
    """A setuptools file finder, in place of the one that would have asked Git."""
    with open(TRACKED_FILES) as listing:
        paths: list[str] = json.load(listing)
    start = "" if os.path.normpath(folder) == "." else f"{os.path.normpath(folder)}/"
    return [path for path in paths if path.startswith(start)]


def repack(sdist: str, target: str) -> None:
    """setuptools stamps an sdist with the time and the user, whatever SOURCE_DATE_EPOCH says."""
    import gzip
    import tarfile

    time = int(os.environ["SOURCE_DATE_EPOCH"])
    with (
        tarfile.open(sdist) as old,
        gzip.GzipFile(target, "wb", mtime=time) as packed,
        tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as new,
    ):
        for member in sorted(old, key=lambda member: (member.islnk(), member.name)):
            content = old.extractfile(member) if member.isfile() else None
            member.mtime, member.pax_headers = time, {}
            member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
            new.addfile(member, content)


def stop_if_git_is_asked() -> None:
    """Make /src look like a checkout, and die of SIGUSR1 as soon as the build consults it.

    That signal tells the host to build again, with Git in the image.
    """
    os.mkdir("/src/.git")
    process, folder = os.getpid(), "/run/samerun/bin"
    os.mkdir(folder)
    with open(f"{folder}/git", "w") as program:
        program.write(f"#!/bin/sh\nkill -USR1 {process}\nexit 128\n")
    os.chmod(program.name, 0o755)
    os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and GIT_FILES.search(str(arguments[0])):
            os.kill(process, SIGUSR1)

    sys.addaudithook(on_event)


def prepare_git(settings: dict[str, Any]) -> Any:
    """Give the build a repository if it needs one. Returns the module that knows about that."""
    if settings["git"] == "stop":
        stop_if_git_is_asked()
    if settings["git"] not in ("answer", "commit"):
        return None
    import samerun_checkout

    if settings["git"] == "answer":
        samerun_checkout.make_repository(settings["checkout"], settings["files"])
    else:
        samerun_checkout.make_one_commit(settings["files"])
    return samerun_checkout


def main(hook: str, backend_name: str, *backend_paths: str) -> None:
    # The harness's modules are imported only if needed, since each is compiled each time. Also,
    # this file serves as the file finder, alone.
    with open(SETTINGS) as file:
        settings = json.load(file)
    os.chdir(f"/src/{settings['folder']}")
    for path in settings["outdated"]:
        earlier = os.stat(path).st_mtime - 24 * 3600
        os.utime(path, (earlier, earlier))
    checkout = prepare_git(settings)
    # Meson's and CMake's back ends build in a temporary folder, whose name gets into binaries.
    vars(tempfile)["_name_sequence"] = map("{:08d}".format, itertools.count())
    if platform := settings.get("repair"):
        import samerun_repair

        samerun_repair.prepare_linker()
    if keeps_compiled := os.path.isdir(COMPILED):
        import samerun_compiler

        samerun_compiler.wrap_compilers()
    watch = None
    if "watched" in settings:
        from samerun_reads import BuildWatch

        watch = BuildWatch(settings["watched"], checkout.stored_copies() if checkout else {})

    call(hook, backend_name, backend_paths)

    if watch:
        watch.stop_noting_programs()
    if platform and (why := samerun_repair.repair_all(platform)):
        leave_note("unrepaired.txt", why)
    if keeps_compiled and samerun_compiler.is_named_in_wheel():
        leave_note("names-wrapper.txt", "")
    if checkout and (questions := checkout.questions_about_history()):
        leave_note("history.txt", questions[0])
    if watch and not (checkout and any(map(checkout.may_show_hashes, checkout.traced_commands()))):
        leave_note("unread.json", json.dumps(watch.unread()))


def leave_note(name: str, text: str) -> None:
    with open(f"/out/{name}", "w") as output:
        output.write(text)


def call(hook: str, backend_name: str, backend_paths: tuple[str, ...]) -> None:
    sys.path[:1] = [os.path.abspath(path) for path in backend_paths]
    module, _, attributes = backend_name.partition(":")
    backend: Any = reduce(
        getattr, filter(None, attributes.split(".")), importlib.import_module(module)
    )
    if hook == "build_wheel":
        backend.build_wheel("/out")
    elif hook == "build_sdist":
        folder = tempfile.mkdtemp()
        name = os.path.basename(backend.build_sdist(folder))
        repack(f"{folder}/{name}", f"/out/{name}")
    else:
        requirements = getattr(backend, hook)() if hasattr(backend, hook) else []
        leave_note("requirements.json", json.dumps(list(requirements)))


if __name__ == "__main__":
    gc.set_threshold(50_000)  # nearly all objects belong to modules, and stay
    main(*sys.argv[1:])
    gc.freeze()  # so that Python does not search them all again as it ends
