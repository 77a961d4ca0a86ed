"""The command that an audit's cells run. It fails unless the published file is as its source."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from samerun.audit.comparison.archives import SDIST_SUFFIXES, Archive
from samerun.audit.comparison.folders import read_folder
from samerun.audit.comparison.foreign import compare_foreign_wheel
from samerun.audit.comparison.limits import PastLimits
from samerun.audit.comparison.outcome import BEST_FIRST, GOOD, Change, Comparison, conclude
from samerun.audit.comparison.sdists import compare_sdists, sdist_faults
from samerun.audit.comparison.unread import excusing_unread
from samerun.audit.comparison.wheels import compare_wheels, wheel_faults

_MAX_LINES = 1000
_MAX_LINE_LENGTH = 300
_NAMED_IN_MESSAGE = 5


class NotConfirmed(Exception):
    """The result is worse than the plan expects. The message starts with the result."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Compare, write the result, and raise NotConfirmed unless it is good enough."""
    options = _parser().parse_args(arguments)
    published = Archive(options.published.name, options.published)
    try:
        comparison = _compare(published, options)
    except PastLimits as error:
        comparison = _unknown(published, str(error))

    lines = [comparison.result, *map(_line, comparison.changes[:_MAX_LINES])]
    if len(comparison.changes) > _MAX_LINES:
        lines.append(f"and {len(comparison.changes) - _MAX_LINES} more")
    options.output.write_bytes("".join(f"{line}\n" for line in lines).encode())
    if BEST_FIRST.index(comparison.result) > BEST_FIRST.index(options.at_least):
        raise NotConfirmed(_message(comparison, options.at_least))
    print(comparison.result)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m samerun.audit.comparison", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    wheel = commands.add_parser("wheel", help="compare a wheel with its rebuild")
    sdist = commands.add_parser("sdist", help="compare an sdist with a commit")
    read = commands.add_parser("read", help="only check that a file can be read in just one way")
    for command in (wheel, sdist, read):
        command.add_argument("published", type=Path)
        command.add_argument("--output", type=Path, default=Path("/out/result.txt"))
        command.add_argument("--at-least", choices=GOOD, default=GOOD[-1])
    wheel.add_argument("--rebuilt", type=Path, required=True, help="the built wheel's folder")
    wheel.add_argument("--source", type=Path, help="the unpacked sdist")
    wheel.add_argument("--foreign", action="store_true", help="it is for another platform")
    sdist.add_argument("--rebuilt", type=Path, help="the built sdist's folder, if it builds")
    sdist.add_argument("--source", type=Path, required=True, help="the whole commit")
    sdist.add_argument("--project", default="", help="the project's folder in the commit")
    sdist.add_argument("--unread", action="append", default=[], help="such as a submodule")
    return parser


def _compare(published: Archive, options: argparse.Namespace) -> Comparison:
    if options.command == "read":
        faults = wheel_faults(published) if published.is_wheel else sdist_faults(published)
        return conclude(faults) if faults else _unknown(published, "it was compared with nothing")
    if options.source is not None and not options.source.is_dir():
        raise SystemExit(f"{options.source} is not a folder. Give the source's folder as --source.")
    if options.command == "sdist":
        rebuilt = options.rebuilt and _built_file(options.rebuilt, SDIST_SUFFIXES)
        tag = read_folder(options.source, options.project)
        comparison = compare_sdists(published, rebuilt, tag)
        return excusing_unread(comparison, options.unread, options.project)
    source = {} if options.source is None else read_folder(options.source)
    compare = compare_foreign_wheel if options.foreign else compare_wheels
    return compare(published, _built_file(options.rebuilt, (".whl",)), source)


def _built_file(folder: Path, suffixes: tuple[str, ...]) -> Archive:
    found = [path for path in folder.glob("*") if path.name.endswith(suffixes)]
    if len(found) != 1:
        raise SystemExit(f"{folder} holds {len(found)} built files. Give a folder that holds one.")
    return Archive(found[0].name, found[0])


def _unknown(published: Archive, note: str) -> Comparison:
    return conclude([Change(published.name, "changed", "unknown", note)])


def _line(change: Change) -> str:
    return _escaped(f"{change.kind} {change.path}")


def _escaped(text: str) -> str:
    return text.encode("unicode_escape").decode()[:_MAX_LINE_LENGTH]


def _message(comparison: Comparison, at_least: str) -> str:
    parts = []
    for change in comparison.changes:
        if change.result == comparison.result:
            parts.append(_line(change) + (f" ({_escaped(change.note)})" if change.note else ""))
    if len(parts) > _NAMED_IN_MESSAGE:
        parts[_NAMED_IN_MESSAGE:] = [f"and {len(parts) - _NAMED_IN_MESSAGE} more"]
    return f"{comparison.result}: {'; '.join(parts) or f'the plan expects {at_least}'}"


if __name__ == "__main__":
    main()
