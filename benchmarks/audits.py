"""Audit much-used releases with `samerun audit`, and count the results.

    python benchmarks/audits.py --keep FOLDER top [--warm] [--count N] [NAME...]
    python benchmarks/audits.py --keep FOLDER drawn RANKING.json [--warm] [--seed N]
    python benchmarks/audits.py --keep FOLDER uv [--count N] [NAME...]
    python benchmarks/audits.py --keep FOLDER compiled [NAME...]
    python benchmarks/audits.py --keep FOLDER pins FILE
    python benchmarks/audits.py --keep FOLDER repositories CLONES [NAME...]

`top` audits the pure wheel of 300 releases that audits.toml lists. `drawn` takes 50 from the 500
ranks after those, at their newest release; its file is top-pypi-packages.json, which audits.toml
credits. `uv` does the plain job with uv, for the first 30 of `top`. `compiled` audits all wheels of
20 compiled releases. `pins` audits a file twice, starting with an empty cache. `repositories` adds
--git, and needs each clone as CLONES/NAME.

Each result is a line of JSON in FOLDER, and is not measured again while that line is there.

Without --warm, the times depend on what your cache holds. With it, the cache is in FOLDER, and each
release is audited twice. In between, the cache loses all results, all layers but those of images,
and the release's own files. So the second audit, which is timed, still downloads, locks, builds,
compares and signs. --once leaves out the first audit, if an earlier run has left its images.
"""

import argparse
import functools
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
from common import call, print_totals, without_network
from measure import SAMERUN
from packaging.utils import canonicalize_name
from packaging.version import Version
from unearth import Link

from samerun.api.options import Options
from samerun.api.steps import open_stages
from samerun.audit.comparison.outcome import GOOD
from samerun.lock.existing import ExistingLocks
from samerun.lock.releases import Releases
from samerun.sources.archives import unpack_sdist
from samerun.sources.build_system import BuildSystem, build_system
from samerun.store.cache import read_pointer

LISTED = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
PASSED_OVER = "passed over"
RANKS_TO_DRAW_FROM = 500

Record = dict[str, Any]


class Unsuitable(Exception):
    """A release that the benchmark passes over."""


@dataclass(frozen=True)
class Release:
    name: str
    version: str
    wheel: Link
    sdist: Link
    has_platform_wheels: bool


def look_up(name: str, version: str | None) -> Release:
    """The release's files. If the index lacks `version`, those of its newest final release."""
    with open_stages(Options()) as stages:
        usable = []
        for release in Releases(stages.archives, ExistingLocks(None)).of(name):
            links = [*release.sdists, *(wheel.link for wheel in release.wheels)]
            if not (release.version.is_prerelease or all(link.is_yanked for link in links)):
                usable.append(release)
    if not usable:
        raise Unsuitable("the index has no final release")
    wanted = Version(version) if version else None
    release = next((release for release in usable if release.version == wanted), usable[0])
    pure = [wheel.link for wheel in release.wheels if wheel.link.filename.endswith("-none-any.whl")]
    if not (pure and release.sdists):
        raise Unsuitable(f"{release.version} has no {'sdist' if pure else 'pure wheel'}")
    wheel = max(pure, key=lambda link: link.filename)  # py3 before py2
    sdist = min(release.sdists, key=lambda link: not link.filename.endswith(".tar.gz"))
    return Release(name, str(release.version), wheel, sdist, len(pure) < len(release.wheels))


def audit(log: Path, *arguments: str | Path) -> tuple[list[Record], float]:
    """Run `samerun audit`, and return its packages and seconds. `log` gets all that it prints."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        done = subprocess.run(
            [*SAMERUN, "audit", *arguments, "--json"],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        seconds = round(time.perf_counter() - started, 2)
    log.parent.mkdir(exist_ok=True)
    log.write_text(done.stderr + done.stdout)
    if packages := json.loads(done.stdout or "{}").get("packages"):
        return packages, seconds
    reason = " ".join(done.stderr.strip().splitlines()[-2:])
    return [{"result": "failed", "reason": reason}], seconds


def audit_one(log: Path, *arguments: str | Path) -> Record:
    (package,), seconds = audit(log, *arguments)
    record = {key: package.get(key) for key in ("result", "reason", "files", "cached", "rev")}
    results = {archive["file"]: archive["result"] for archive in package.get("archives", ())}
    return record | {"archives": results, "seconds": seconds}


def with_samerun(release: Release, logs: Path, warm_cache: Path | None, once: bool) -> Record:
    log = logs / f"{release.name}.log"
    if not warm_cache:
        return audit_one(log, release.wheel.filename)
    first = {} if once else audit_one(log, release.wheel.filename)
    keep_only_images(warm_cache, release)
    second = audit_one(log, release.wheel.filename)
    if second["cached"]:
        sys.exit(f"The result for {release.name} was still in the cache, so its time is void.")
    return second | {"first_result": first.get("result"), "first_seconds": first.get("seconds")}


def keep_only_images(cache: Path, release: Release) -> None:
    """Take from the benchmark's own cache all that an audit has learnt about a release."""
    shutil.rmtree(cache / "results", ignore_errors=True)
    for pointer in cache.glob("trees/*"):
        if not is_image_layer(cache, pointer):
            pointer.unlink()
    for link in (release.wheel, release.sdist):
        if not (stated := (link.hash_option or {}).get("sha256")):
            sys.exit(f"--warm needs an index that states hashes, as for {link.filename}.")
        for blob in cache.glob(f"blobs/{stated[0]}*"):
            blob.unlink()


@functools.cache
def is_image_layer(cache: Path, pointer: Path) -> bool:
    match read_pointer(pointer):
        case [_, index] if (cache / "blobs" / index).exists():
            paths = json.loads((cache / "blobs" / index).read_text())
            tops = {path.partition("/")[0] for path in paths}
            return "etc/hosts" in paths or (bool(tops) and tops <= {"etc", "usr"})
    return False


def with_uv(release: Release) -> Record:
    """Download the two files, build with uv as of the upload, and compare the wheels.

    The build requirements are cached first, and the index's page is already read. Neither is timed,
    nor is the start of this process. The build has no network.
    """
    uv = shutil.which("uv") or sys.exit("This needs uv.")
    uploads = [release.wheel.upload_time, release.sdist.upload_time]
    cutoff = max(filter(None, uploads)) + timedelta(seconds=1)
    with tempfile.TemporaryDirectory() as name, open_stages(Options()) as stages:
        folder = Path(name)
        options = [
            *("--no-config", f"--cache-dir={folder}/uv", f"--python={sys.executable}"),
            f"--exclude-newer={cutoff:%Y-%m-%dT%H:%M:%SZ}",
        ]
        client = stages.archives.mirrors().index().client
        sandbox = without_network(folder)

        started = time.perf_counter()
        for link in (release.wheel, release.sdist):
            content = client.get(link.url_without_fragment, httpx2.Response.read)
            (folder / link.filename).write_bytes(content or b"")
        seconds = time.perf_counter() - started

        sdist = folder / release.sdist.filename
        tree = unpack_sdist(sdist.name, stages.cache.add([sdist.read_bytes()]), folder)
        requires = (build_system(sdist.name, tree) or BuildSystem()).requires
        install = [uv, "pip", "install", *options, "--only-binary=:all:", "--target=cached"]
        try:
            # Some back ends ask for wheel only once they run.
            call(folder, *install, "--", *requires, "wheel")
            started = time.perf_counter()
            call(folder, *sandbox, uv, "build", "--wheel", "--offline", *options, "-o=dist", sdist)
        except RuntimeError as error:
            return {"result": "unknown", "reason": " ".join(str(error).split())[-300:]}
        (rebuilt,) = folder.glob("dist/*.whl")
        record = plain_comparison(folder / release.wheel.filename, rebuilt)
        return record | {"seconds": round(seconds + time.perf_counter() - started, 2)}


def plain_comparison(published: Path, rebuilt: Path) -> Record:
    def contents(wheel: Path) -> set[tuple[str, bytes]]:
        with zipfile.ZipFile(wheel) as archive:
            return {(name, archive.read(name)) for name in archive.namelist() if name[-1] != "/"}

    if published.read_bytes() == rebuilt.read_bytes():
        return {"result": "identical"}
    files = sorted({name for name, _ in contents(published) ^ contents(rebuilt)})
    return {"result": "differs" if files else "same-contents", "files": files}


def measure_release(name: str, version: str | None, job: Callable[[Release], Record]) -> Record:
    try:
        release = look_up(name, version)
    except Unsuitable as error:
        return {"result": PASSED_OVER, "reason": str(error)}
    facts = {
        "version": release.version,
        "wheel": release.wheel.filename,
        "platform_wheels": release.has_platform_wheels,
    }
    return facts | job(release)


def measure_repository(name: str, clones: Path, logs: Path) -> Record:
    if not (clones / name).exists():
        sys.exit(f"Clone {LISTED['repositories'][name]['source']} as {clones / name}.")
    version = LISTED["repositories"][name]["version"]
    found = audit_one(logs / f"{name}.log", f"{name}=={version}", "--git", clones / name)
    return {"version": version} | found


def collect(
    names: Iterable[str], measure: Callable[[str], Record], count: int, file: Path
) -> list[Record]:
    """The records of the first `count` names that are suitable. `file` keeps those of all runs."""
    file.touch()
    known = {record["name"]: record for record in map(json.loads, file.read_text().splitlines())}
    records: list[Record] = []
    for name in names:
        if len(records) == count:
            break
        if not (record := known.get(name)):
            record = {"name": name} | measure(name)
            with file.open("a") as lines:
                lines.write(f"{json.dumps(record)}\n")
        seconds = f"{record['seconds']} s" if "seconds" in record else None
        detail = record.get("reason") or ", ".join((record.get("files") or [])[:3])
        words = [name, record.get("version"), record["result"], seconds, detail]
        print(*filter(None, words), sep="  ", flush=True)
        if record["result"] != PASSED_OVER:
            records.append(record)
    return records


def print_summary(records: list[Record]) -> None:
    totals = Counter(record["result"] for record in records)
    print_totals(totals, "release")
    shares = [f"{number / len(records):.1%} {result}" for result, number in totals.most_common()]
    print("; ".join(shares))
    print(f"{sum(totals[result] for result in GOOD) / len(records):.1%} match their source")
    timed = [record for record in records if "seconds" in record and not record.get("cached")]
    if times := [record["seconds"] for record in timed]:
        median = statistics.median(times)
        print(f"median {median:.2f} s, at most {max(times):.2f} s, of {len(times)} uncached runs")


def drawn_names(ranking: Path, seed: int) -> list[str]:
    """The projects of the next ranks in a seeded order, less any that audits.toml has."""
    rows = json.loads(ranking.read_text())["rows"][LISTED["last_rank"] :][:RANKS_TO_DRAW_FROM]
    names = {str(canonicalize_name(row["project"])) for row in rows}
    names -= {pin.partition("==")[0] for pin in LISTED["releases"]}
    return random.Random(seed).sample(sorted(names), len(names))


def audit_pins_twice(file: Path, keep: Path) -> None:
    with tempfile.TemporaryDirectory(dir=keep) as cache:
        os.environ["SAMERUN_CACHE"] = cache
        for turn in ("first", "second"):
            packages, seconds = audit(keep / "pins" / f"{turn}.log", "--pins", file)
            print_totals(Counter(package["result"] for package in packages), "package")
            cached = sum(bool(package.get("cached")) for package in packages)
            print(f"The {turn} run took {seconds} s, with {cached} results from the cache.")


def parse_arguments() -> argparse.Namespace:
    def path(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--keep", type=path, required=True, help="a folder for results and logs")
    parser.set_defaults(warm=False, once=False, names=[])
    modes = parser.add_subparsers(dest="mode", required=True)
    top, drawn, uv, compiled, pins, repositories = map(
        modes.add_parser, ["top", "drawn", "uv", "compiled", "pins", "repositories"]
    )
    drawn.add_argument("ranking", type=path)
    drawn.add_argument("--seed", type=int, default=1)
    pins.add_argument("file", type=path)
    repositories.add_argument("clones", type=path)
    for mode, count in ((top, 300), (drawn, 50), (uv, 30)):
        mode.add_argument("--count", type=int, default=count)
    for mode in (top, drawn):
        mode.add_argument("--warm", action="store_true", help="time audits with a warm image")
        mode.add_argument("--once", action="store_true", help="FOLDER has the images already")
    for mode in (top, uv, compiled, repositories):
        mode.add_argument("names", nargs="*")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    keep, mode = arguments.keep, arguments.mode
    keep.mkdir(parents=True, exist_ok=True)
    os.environ["XDG_DATA_HOME"] = str(keep)  # so the bundles are not signed with the user's own key
    if mode == "pins":
        audit_pins_twice(arguments.file, keep)
        return

    logs, warm_cache = keep / mode, None
    if arguments.warm:
        logs, warm_cache = keep / f"{mode}-warm", keep / "cache"
        os.environ["SAMERUN_CACHE"] = str(warm_cache)
    pins = LISTED["compiled" if mode == "compiled" else "releases"]
    versions = dict(pin.split("==") for pin in pins)
    ours = partial(with_samerun, logs=logs, warm_cache=warm_cache, once=arguments.once)
    job = with_uv if mode == "uv" else ours

    def measure(name: str) -> Record:
        if mode == "repositories":
            return measure_repository(name, arguments.clones, logs)
        if mode == "compiled":
            return audit_one(logs / f"{name}.log", f"{name}=={versions[name]}")
        return measure_release(name, versions.get(name), job)

    if mode == "repositories":
        names, count = list(LISTED["repositories"]), len(LISTED["repositories"])
    elif mode == "compiled":
        names, count = list(versions), len(versions)
    elif mode == "drawn":
        names, count = drawn_names(arguments.ranking, arguments.seed), arguments.count
    else:
        names, count = list(versions), arguments.count
    if unknown := set(arguments.names) - set(names):
        sys.exit(f"audits.toml does not list {', '.join(sorted(unknown))}.")
    print_summary(collect(arguments.names or names, measure, count, logs.with_suffix(".jsonl")))


if __name__ == "__main__":
    main()
