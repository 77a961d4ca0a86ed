"""Check where an output goes, so that samerun never replaces a file that is not of its own kind.

The summary that `--markdown` asks for is also written here, since its destination decides how.
"""

import json
import os
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from samerun.core.formats import sealing
from samerun.errors import SamerunError
from samerun.host.names import require_fitting_path
from samerun.reporting.markdown import is_untouched_summary, summary
from samerun.store.atomic import read_at_most, write_text, writing_to

COVERAGE_FILE = ".coverage"

_KEPT_DIGITS = 12
KEPT_SUFFIX = re.compile(rf"-[0-9a-f]{{{_KEPT_DIGITS}}}([0-9a-f]{{52}})?\.zip$")

_START_BYTES = 2**16
_LONGEST_SUMMARY = 2**24
_OTHER_OUTPUT = "Choose another --output"
_SUMS_LINE = re.compile(rb"\\?[0-9a-fA-F]{64} [ *].+|\\?SHA256 \(.+\) = [0-9a-fA-F]{64}|#.*|\s*")
# Each of our suites is named after a cell.
_JUNIT = re.compile(rb'<testsuites>\s*<testsuite name="[^"/]+/[^"/]+/3\.\w+-linux-\w+"')


def kept_bundle(output: Path, sha256: str, whole: bool = False) -> Path:
    """Where an earlier bundle with this hash goes, when a different one takes its place."""
    return output.with_name(f"{output.stem}-{sha256 if whole else sha256[:_KEPT_DIGITS]}.zip")


def check_bundle_destination(output: Path) -> None:
    """Raise `SamerunError` unless a bundle can safely be written to `output`."""
    next_step = f"{_OTHER_OUTPUT}."
    if output.name.upper() == sealing.SUMS:
        raise SamerunError(f"{output} is where the bundle's checksum goes.", next_step)
    _check(output, "a bundle", _is_bundle, _OTHER_OUTPUT)
    for folder in output.resolve().parents:
        if (folder / sealing.SIGNATURE).exists() and (folder / sealing.RELEASE).exists():
            raise SamerunError(f"{output} would change the unpacked bundle {folder}.", next_step)
    _check(output.with_name(sealing.SUMS), "a list of checksums", _is_sums, _OTHER_OUTPUT)


def check_junit_destination(output: Path, other_outputs: Iterable[Path] = ()) -> None:
    """Raise `SamerunError` unless a JUnit report can safely be written to `output`."""
    if output.resolve() in map(Path.resolve, other_outputs):
        raise SamerunError(f"{output} is where another output goes.", "Choose another --junit.")
    _check(output, "a JUnit report of samerun's", _is_junit, "Choose another --junit")


def check_image_destination(output: Path) -> None:
    """Raise `SamerunError` unless an image's archive can safely be written to `output`."""
    _check(output, "an image of samerun's", _is_image, _OTHER_OUTPUT)


def check_coverage_destination(output: Path) -> None:
    """Raise `SamerunError` unless coverage data can safely be written to `output`."""
    _check(output, "a data file of coverage.py", is_coverage, "Run without pytest-cov")


def check_lock_destination(output: Path) -> None:
    """Raise `SamerunError` unless a lock can safely be written to `output`."""
    _check(output, "a lock", _is_lock, "Give the plan another `name`")


def check_summary(path: Path | None) -> None:
    """Raise `SamerunError` unless a summary can be written there. None stands for no summary."""
    if path and not _is_github_page(path):
        _check(path, "a summary of samerun's", _is_summary, "Choose another --markdown")


def write_summary(
    path: Path, paragraphs: Iterable[str], route_keys: Mapping[str, str] | None = None
) -> None:
    """Write the summary. GitHub's page for a step may hold other text, so there it is added."""
    check_summary(path)
    text = summary(_without_secrets(paragraphs, route_keys or {}))
    if _is_github_page(path):
        with writing_to(path), open(path, "a", encoding="utf-8") as page:
            page.write(f"\n{text}")
    else:
        write_text(path, text)


def _without_secrets(paragraphs: Iterable[str], route_keys: Mapping[str, str]) -> Iterator[str]:
    """A summary is written to be pasted in public, so it is held to the rules of a bundle."""
    from samerun.reporting.secrets import RouteKeys, kind_in  # noqa: PLC0415 (slow to compile)

    keys = RouteKeys(route_keys)
    for paragraph in paragraphs:
        unescaped = re.sub(r"\\(?=[^\w\s]|_)|<!-- -->", "", paragraph)
        kind = kind_in(unescaped, keys) or kind_in(paragraph, keys)
        yield f"*A part is left out here, since it holds {kind}.*" if kind else paragraph


def _is_github_page(path: Path) -> bool:
    page = os.environ.get("GITHUB_STEP_SUMMARY")
    return bool(page and path.resolve() == Path(page).resolve())


def _check(output: Path, kind: str, is_of_kind: Callable[[Path], bool], way_out: str) -> None:
    """Allow a new file, an empty one, or one of the same kind."""
    require_fitting_path(output, f"{way_out}.")
    if output.is_file():
        if output.stat().st_size and not is_of_kind(output):
            raise SamerunError(
                f"{output} exists, and samerun did not write it: it is not {kind}.",
                f"{way_out}, or move that file away.",
            )
    elif os.path.lexists(output):
        what = "a folder" if output.is_dir() else "not a plain file"
        raise SamerunError(f"{output} is {what}.", f"{way_out}.")
    elif blocker := next((above for above in output.parents if above.is_file()), None):
        raise SamerunError(f"{blocker} is a file, so {output} cannot be written.", f"{way_out}.")


def _is_bundle(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [f"/{name}" for name in archive.namelist()]
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return False
    marks = (f"/{sealing.SIGNATURE}", f"/{sealing.RELEASE}")
    return all(any(name.endswith(mark) for name in names) for mark in marks)


def _is_sums(path: Path) -> bool:
    with open(path, "rb") as lines:
        tidy = (line.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n") for line in lines)
        return all(map(_SUMS_LINE.fullmatch, tidy))


def _is_junit(path: Path) -> bool:
    return bool(_JUNIT.search(read_at_most(path, _START_BYTES)))


def _is_summary(path: Path) -> bool:
    """Whether it is as samerun wrote it. People add their own words before they paste one."""
    return is_untouched_summary(read_at_most(path, _LONGEST_SUMMARY).decode(errors="replace"))


def is_coverage(path: Path) -> bool:
    """Whether there is a data file of coverage.py at `path`."""
    start = read_at_most(path, _START_BYTES) if path.is_file() else b""
    return start.startswith(b"SQLite format 3") and b"coverage_schema" in start


def _is_image(path: Path) -> bool:
    try:
        with tarfile.open(path, "r:") as archive:
            manifest = archive.extractfile("manifest.json")
            return bool(manifest and re.search(rb'["/]samerun:', manifest.read(_START_BYTES)))
    except (tarfile.TarError, KeyError):
        return False


def _is_lock(path: Path) -> bool:
    """Whether the file is a lock, perhaps one that was cut short or has a merge conflict."""
    start = read_at_most(path, _START_BYTES)
    try:
        keys = set(json.loads(start))
    except (ValueError, TypeError, RecursionError):
        keys = {key.decode() for key in re.findall(rb'"(\w+)":', start)}
    return "format" in keys and not keys.isdisjoint(("images", "snapshots"))
