"""Say whether the wheels that several bundles built from the same source have the same bytes."""

from collections.abc import Sequence
from dataclasses import dataclass

from samerun.core.attest.contents import BundleContents
from samerun.core.text import short_list


@dataclass(frozen=True)
class BuiltWheel:
    """One snapshot's wheel for one Python, as two or more bundles built it."""

    snapshot: str
    python: str
    file: str  # its name in the first of them
    sha256: Sequence[str | None]  # in each bundle; None if it built none from that source
    same: bool


def compare_built_wheels(bundles: Sequence[BundleContents]) -> list[BuiltWheel]:
    """The wheels that at least two of the bundles built from the same files, in the same image."""
    builds: dict[tuple[str, ...], dict[int, tuple[str, str]]] = {}
    for index, bundle in enumerate(bundles):
        for cell, result in bundle.cells.items():
            build, record = result.build, result.record
            source = result.identity.source
            # After an audit, equal rebuilds would read as good news about the published wheel.
            if build and record.wheel and record.wheel_sha256 and not source.build_only:
                told = str([source.source_date, sorted((source.build_env or {}).items())])
                how = (build.record.tree, build.record.build_image, told)
                key = (cell.snapshot, cell.python, *how)
                builds.setdefault(key, {})[index] = (record.wheel, record.wheel_sha256)
    wheels = []
    for (snapshot, python, *_), built in builds.items():
        if len(built) > 1:
            hashes: list[str | None] = [None] * len(bundles)
            for index, (_, sha256) in built.items():
                hashes[index] = sha256
            is_same = len(set(built.values())) == 1
            wheels.append(BuiltWheel(snapshot, python, built[min(built)][0], hashes, is_same))
    return wheels


def describe_built_wheels(wheels: Sequence[BuiltWheel]) -> str:
    """A sentence on whether they all have the same bytes, or "" if there are none."""
    if differing := dict.fromkeys(wheel.file for wheel in wheels if not wheel.same):
        return (
            f"Built wheels differ in their bytes: {short_list(differing)}. That does not change "
            "the result."
        )
    if names := dict.fromkeys(wheel.file for wheel in wheels):
        return f"The built wheels have the same bytes: {short_list(names)}."
    return ""
