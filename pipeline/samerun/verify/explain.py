"""Explain how two runs of one cell differ, down to the line, layer or file."""

import difflib
import os.path
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from samerun.core.attest.contents import RecordedCell, RecordedImage
from samerun.core.differences import differences
from samerun.core.formats import bundle_paths
from samerun.core.formats.image import ImageListing, LayerListing
from samerun.core.formats.manifest import LinkEntry, Manifest
from samerun.core.trust.findings import Finding, changes
from samerun.core.trust.verify import Verified

MOST_LINES = 12
_MOST_DIFFED_BYTES = 2**20
_MOST_DIFFED_LINES = 200  # difflib's time grows faster than its input
_LINE_WIDTH = 120


@dataclass(frozen=True)
class Side:
    """One bundle's run of the cell."""

    bundle: Verified
    result: RecordedCell


def detail_of(finding: Finding, first: Side, second: Side) -> list[str]:
    """The files behind a field's changed digest, a short diff, or else the finding's own."""
    if finding.kind == "field":
        return _at_most(_behind_digest(finding.name, first, second))
    if (finding.kind, finding.summary) == ("output", "changed"):
        return _at_most(_output_diff(finding.name, first, second))
    return finding.detail


def _behind_digest(name: str, first: Side, second: Side) -> Iterator[str]:
    """Yield the packages, layers or files that explain why the identity's field `name` differs."""
    sides = (first, second)
    match name:
        case "image":
            yield from _image_lines(first, first.result.image, second, second.result.image)
        case "source.build_image" if first.result.build and second.result.build:
            builders = (first.result.build.builder, second.result.build.builder)
            yield from _image_lines(first, builders[0], second, builders[1])
        case "inputs":
            inputs = (side.bundle.experiment.inputs[side.result.cell.check] for side in sides)
            yield from _lines("file", *map(_entries, inputs))
        case "harness":
            yield from _lines("file", *(_entries(side.bundle.experiment.harness) for side in sides))
        case "source.tree":
            one, other = map(_source_files, sides)
            if first.result.source.archive or second.result.source.archive:
                # A lock lists only some files, and no executable bits. Compare only the files that
                # both sides list, since an unlisted one may still exist.
                shared = one.keys() & other.keys()
                one = {path: one[path].removesuffix(" executable") for path in shared}
                other = {path: other[path].removesuffix(" executable") for path in shared}
            yield from _lines("file", one, other)


def _image_lines(
    first: Side, one: RecordedImage, second: Side, other: RecordedImage
) -> Iterator[str]:
    old = {package.file: package.sha256 for package in one.spec.packages()}
    new = {package.file: package.sha256 for package in other.spec.packages()}
    yield from _at_most(_lines("package", old, new), MOST_LINES // 3)
    recipes = differences(one.spec.recipe.data(), other.spec.recipe.data(), "recipe")
    yield from _at_most((f"{found.field} changed" for found in recipes), MOST_LINES // 6)
    before, after = _layers(first, one), _layers(second, other)
    blobs = ({name: layer.blob for name, layer in layers.items()} for layers in (before, after))
    for name, change in changes(*blobs):
        yield f"layer {name} {change}"
        if change == "changed":
            files = _at_most(_lines("  file", before[name].files, after[name].files), 4)
            yield from files or ["  its files are the same, but are not packed in the same way"]


def _layers(side: Side, image: RecordedImage) -> dict[str, LayerListing]:
    listing = side.bundle.files.parse(ImageListing, f"{image.folder}/{bundle_paths.IMAGE_LISTING}")
    return {layer.name: layer for layer in listing.layers}


def _source_files(side: Side) -> dict[str, str]:
    if local := side.bundle.experiment.local_sources.get(side.result.cell.snapshot):
        return _entries(local.tree)
    return {path: blob.sha256 for path, blob in side.result.source.blobs.items()}


def _entries(manifest: Manifest) -> dict[str, str]:
    entries = {}
    for path, entry in manifest.files.items():
        if isinstance(entry, LinkEntry):
            entries[path] = f"link to {entry.link}"
        else:
            entries[path] = f"{entry.sha256} executable" if entry.executable else entry.sha256
    return entries


def _lines(what: str, old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    return (f"{what} {name} {change}" for name, change in changes(old, new))


def _output_diff(name: str, first: Side, second: Side) -> Iterator[str]:
    places = [(side.bundle.files, side.result.output_path(name)) for side in (first, second)]
    one, other = (files.text(path, _MOST_DIFFED_BYTES) for files, path in places)
    if one is None or other is None:
        sizes = " -> ".join(f"{files.size(path):,} bytes" for files, path in places)
        yield f"{sizes}; too large for a diff, or not text"
        return
    same = os.path.commonprefix([one, other])  # noqa: RUF071 (texts, not paths)
    line, column = same.count("\n"), len(same) - same.rfind("\n") - 1
    yield f"first at line {line + 1}, column {column + 1}:"
    start = max(line - 1, 0)
    old, new = (text.split("\n")[start : start + _MOST_DIFFED_LINES] for text in (one, other))
    skip = column - _LINE_WIDTH // 2 if column >= _LINE_WIDTH else 0
    for text in islice(difflib.unified_diff(old, new, n=1), 3, None):
        yield "..." if text.startswith("@@") else text[0] + _clipped(text[1:], skip)


def _clipped(text: str, skip: int) -> str:
    if len(text) <= _LINE_WIDTH:
        return text
    end = skip + _LINE_WIDTH
    return ("..." if skip else "") + text[skip:end] + ("..." if len(text) > end else "")


def _at_most(lines: Iterator[str], most: int = MOST_LINES) -> list[str]:
    kept = list(islice(lines, most))
    rest = sum(1 for _ in lines)
    return [*kept, f"... and {rest:,} more"] if rest else kept
