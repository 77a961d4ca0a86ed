"""Check --output and --junit, so that a typo cannot overwrite a key, a plan or another file."""

import zipfile
from collections.abc import Callable
from pathlib import Path

from samerun.core.formats import sealing
from samerun.errors import SamerunError


def check_bundle_destination(output: Path) -> None:
    """Raise `SamerunError` unless a bundle can safely be written to `output`."""
    _check(output, "--output", ".zip", _is_bundle)
    next_step = "Choose another --output."
    if output.name.upper() == sealing.SUMS:
        raise SamerunError(f"{output} is where the bundle's checksum goes.", next_step)
    for folder in output.resolve().parents:
        if (folder / sealing.SIGNATURE).exists() and (folder / sealing.RELEASE).exists():
            raise SamerunError(f"{output} would change the unpacked bundle {folder}.", next_step)


def check_junit_destination(output: Path) -> None:
    """Raise `SamerunError` unless a JUnit report can safely be written to `output`."""
    _check(output, "--junit", ".xml", _is_junit)


def _check(
    output: Path, option: str, suffix: str, is_earlier_output: Callable[[Path], bool]
) -> None:
    """Allow a new file, or one that is empty, has the right suffix or is an earlier output."""
    if output.is_file():
        if (
            output.suffix.lower() == suffix
            or not output.stat().st_size
            or is_earlier_output(output)
        ):
            return
        raise SamerunError(
            f"{output} exists, and samerun did not write it.",
            f"Choose another {option}, or remove that file.",
        )
    if output.exists():
        kind = "a folder" if output.is_dir() else "not a plain file"
        raise SamerunError(f"{output} is {kind}.", f"Choose another {option}.")
    if blocker := next((above for above in output.parents if above.is_file()), None):
        raise SamerunError(
            f"{blocker} is a file, so {output} cannot be written.", f"Choose another {option}."
        )


def _is_bundle(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(f"/{sealing.SIGNATURE}") for name in archive.namelist())
    except zipfile.BadZipFile:
        return False


def _is_junit(path: Path) -> bool:
    with open(path, "rb") as stream:
        return b"<testsuite" in stream.read(100)
