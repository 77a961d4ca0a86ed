"""Call one hook of the project's build back end (PEP 517) on /src, leaving the result in /out."""

import gzip
import importlib
import itertools
import json
import os
import sys
import tarfile
import tempfile
from functools import reduce
from pathlib import Path
from typing import Any

TRACKED_FILES = "/run/samerun/tracked.json"
SETTINGS = "/run/samerun/build.json"


def tracked_files(folder: str = "") -> list[str]:
    """A setuptools file finder, in place of the one that would have asked Git."""
    with open(TRACKED_FILES) as listing:
        paths: list[str] = json.load(listing)
    start = "" if os.path.normpath(folder) == "." else f"{os.path.normpath(folder)}/"
    return [path for path in paths if path.startswith(start)]


def repack(sdist: str, target: str) -> None:
    """setuptools stamps an sdist with the time and the user, whatever SOURCE_DATE_EPOCH says."""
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


def main(hook: str, backend_name: str, *backend_paths: str) -> None:
    # Not at the top: this file also serves as the file finder, alone.
    import samerun_checkout
    import samerun_repair

    with open(SETTINGS) as file:
        settings = json.load(file)
    os.chdir(f"/src/{settings['folder']}")
    for path in settings["outdated"]:
        earlier = os.stat(path).st_mtime - 24 * 3600
        os.utime(path, (earlier, earlier))
    if settings["git"] == "answer":
        samerun_checkout.make_repository(settings["checkout"], settings["files"])
    elif settings["git"] == "stop":
        samerun_checkout.stop_if_git_is_asked()
    elif settings["git"] == "commit":
        samerun_checkout.make_one_commit(settings["files"])
    # Meson's and CMake's back ends build in a temporary folder, whose name gets into binaries.
    vars(tempfile)["_name_sequence"] = map("{:08d}".format, itertools.count())
    if platform := settings.get("repair"):
        samerun_repair.prepare_linker()
    call(hook, backend_name, backend_paths)
    for wheel in sorted(Path("/out").glob("*.whl")) if platform else ():
        if not wheel.stem.endswith("-any") and (why := samerun_repair.repair(wheel, platform)):
            Path("/out/unrepaired.txt").write_text(why)
    if questions := samerun_checkout.questions_about_history():
        with open("/out/history.txt", "w") as output:
            output.write(questions[0])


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
        with open("/out/requirements.json", "w") as output:
            json.dump(list(requirements), output)


if __name__ == "__main__":
    main(*sys.argv[1:])
