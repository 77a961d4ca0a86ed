"""Describe an audit: as JSON, and in the words that the terminal and Markdown share."""

import shlex
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from samerun.audit.comparison.outcome import BEST_FIRST, GOOD, Result
from samerun.audit.unified import visible
from samerun.core.text import counted, plural, short_list
from samerun.reporting import markdown

if TYPE_CHECKING:
    from samerun.audit.results import Audit, Difference, FileAudit, PackageAudit

_LONGEST_DETAIL = 72
_LONGEST_SENTENCE = 600
_MOST_LISTED = 20  # the files of one archive
_MOST_LINES_OF_A_DIFF = 60
_MOST_DIFF_LINES = 300  # the diffs of all packages together
_LEAST_DIFF_LINES = 20  # those of one package

_NO_PROOF = (
    "A difference is not proof of an attack. Often the release was built with other tools, or "
    "from a folder with other files. Read the diff: its + lines are only in the published file."
)
_KINDS = {
    "added": "is only in the published archive",
    "missing": "is missing from the published archive",
    "changed": "has other contents",
    "mode": "has other permissions",
    "ambiguous": "can be read in two ways",
}


class Row(NamedTuple):
    """One package's line in the table."""

    name: str
    version: str
    result: Result
    detail: str


class Passage(NamedTuple):
    """One piece of what follows the table. Its text may be a stranger's."""

    text: str
    form: Literal["heading", "sentence", "diff", "command"] = "sentence"
    depth: int = 0  # 1 is about an archive, and 2 about a file in it
    result: Result | None = None


def document(audit: "Audit") -> dict[str, Any]:
    """What `samerun audit --json` prints."""
    return {
        "format": 1,
        "packages": [_package_document(package) for package in audit.packages],
        "bundle": str(audit.bundle) if audit.bundle else None,
        "signer": audit.signer.fingerprint if audit.signer else None,
        "signed_by": audit.signer.document() if audit.signer else None,
        "check_command": audit.check_command,
        "notes": list(audit.advice),
    }


def _package_document(package: "PackageAudit") -> dict[str, Any]:
    return {
        "name": package.name,
        "version": package.version,
        "result": package.result,
        "files": list(dict.fromkeys(difference.path for difference in _differences(package))),
        "reason": _reason(package),
        "archives": [archive.data() for archive in package.archives],
        "sdist_checked": _is_sdist_checked(package),
        "commit": package.commit,
        "rev": package.rev,
        "repository": package.repository,
        "cached": package.is_cached,
    }


def _is_sdist_checked(package: "PackageAudit") -> bool:
    return package.sdist is not None and package.sdist.result != "unknown"


def _differences(package: "PackageAudit") -> list["Difference"]:
    """Those of all its archives, with the most important first."""
    found = []
    for archive in package.archives:
        found += archive.differences
    return sorted(found, key=lambda difference: (_worst_first(difference), not difference.runs))


def _worst_first(found: "FileAudit | Difference") -> int:
    return -BEST_FIRST.index(found.result)


def _reason(package: "PackageAudit") -> str | None:
    """Why the package's result is "unknown"."""
    if package.result != "unknown":
        return None
    reasons = [package.reason, *(archive.reason for archive in package.archives)]
    return "; ".join(dict.fromkeys(filter(None, reasons))) or None


def rows(audit: "Audit") -> list[Row]:
    """The table, with the worst results last, where a terminal still shows them."""
    found = []
    for package in sorted(audit.packages, key=_severity):
        found.append(Row(package.name, package.version, package.result, _detail(package)))
    return found


def _severity(package: "PackageAudit") -> int:
    return 0 if package.result in GOOD else BEST_FIRST.index(package.result)


def _detail(package: "PackageAudit") -> str:
    """A few words for the table."""
    if package.result == "unknown":
        good = sum(archive.result in GOOD for archive in package.archives)
        if good:
            return f"only {good:,} of {len(package.archives):,} files could be confirmed"
        reasons = [package.reason, *(archive.reason for archive in package.archives)]
        return _shortened(next(filter(None, reasons), ""), _LONGEST_DETAIL)
    paths = []
    for difference in _differences(package):
        if difference.result == package.result:
            paths.append(visible(difference.path))
    if package.result == "differs":
        return short_list(dict.fromkeys(_shortened(path, _LONGEST_DETAIL) for path in paths), 1)
    if paths:  # all are metadata, whose folder only repeats the package's name
        files = {archive.file for archive in package.archives}
        names: dict[str, None] = {}
        for path in paths:
            names["the file name" if path in files else path.rpartition("/")[2]] = None
        return _shortened(f"harmless: {short_list(names, 3)}", _LONGEST_DETAIL)
    parts = [plural(len(package.wheels), "wheel")] if package.wheels else []
    return " and ".join([*parts, "the sdist"] if package.sdist else parts)


def _shortened(text: str, most: int) -> str:
    """`text` on one line, without characters that show nothing."""
    line = visible(" ".join(text.split())[: most + 1])
    return line if len(line) <= most else f"{line[: most - 3]}..."


def passages(audit: "Audit") -> list[Passage]:
    """What there is to say below the table, but for the bundle."""
    is_alone = len(audit.packages) == 1
    differing = sum(package.result == "differs" for package in audit.packages)
    diff_lines = max(_MOST_DIFF_LINES // max(differing, 1), _LEAST_DIFF_LINES)
    found = []
    for package in sorted(audit.packages, key=_severity):
        if about := list(_PackageText(package, is_alone, diff_lines).passages()):
            title = f"{package.name} {package.version}".strip()
            found += [Passage(title, "heading", result=package.result), *about]
    found.append(Passage(_totals(audit), "heading", result=audit.result))
    if differing:
        found.append(Passage(_NO_PROOF))
    return [*found, *_unchecked_sdists(audit)]


def _totals(audit: "Audit") -> str:
    results = sorted((package.result for package in audit.packages), key=BEST_FIRST.index)
    words = f"Audited {plural(len(results), 'package')}: {counted(results)}."
    if cached := sum(package.is_cached for package in audit.packages):
        words += f" {plural(cached, 'result')} came from the cache."
    return words


def _unchecked_sdists(audit: "Audit") -> Iterator[Passage]:
    packages = audit.packages
    if any(package.sdist for package in packages) or not any(p.wheels for p in packages):
        return
    if len(packages) > 1:
        yield Passage("The sdists themselves were not checked. For that, audit one with --git.")
    elif repository := packages[0].repository:
        yield Passage(
            "The sdist itself was not checked. Its metadata names a repository. If that is the "
            "project's own, run:"
        )
        release = f"{packages[0].name}=={packages[0].version}"
        yield Passage(shlex.join(["samerun", "audit", release, "--git", repository]), "command")
    else:
        yield Passage("The sdist itself was not checked. For that, name its repository with --git.")


class _PackageText:
    """The passages about one package. Among many, they say only what the table cannot."""

    def __init__(self, package: "PackageAudit", is_alone: bool, diff_lines: int) -> None:
        self._package = package
        self._is_alone = is_alone
        self._diff_lines_left = diff_lines
        self._shown: set[tuple[str, str]] = set()  # wheels of one release often differ alike

    def passages(self) -> Iterator[Passage]:
        package = self._package
        in_table = _detail(package)
        if package.reason and package.reason != in_table:
            yield _sentence(package.reason, 1)
        not_rebuilt: dict[str, list[str]] = {}
        for archive in sorted(package.archives, key=_worst_first):
            has_details = archive.environment or (archive is package.sdist and archive.differences)
            if archive.result == "unknown" and not (has_details or archive.notes):
                not_rebuilt.setdefault(archive.reason or "", []).append(archive.file)
            elif self._is_alone or archive.notes or archive.result not in GOOD:
                yield from self._archive(archive)
        for reason, files in not_rebuilt.items():
            if self._is_alone or reason != in_table or len(files) < len(package.archives):
                noun = "wheel" if all(file.endswith(".whl") for file in files) else "file"
                which = files[0] if len(files) == 1 else plural(len(files), noun)
                yield _sentence(f"{which}: unknown: {reason}", 1, "unknown")

    def _archive(self, archive: "FileAudit") -> Iterator[Passage]:
        reason = f": {archive.reason}" if archive.reason else ""
        yield _sentence(f"{archive.file}: {archive.result}{reason}", 1, archive.result)
        package = self._package
        if archive is package.sdist and package.commit:
            is_named = package.rev and not package.commit.startswith(package.rev)
            source = f"{package.rev}, commit" if is_named else "commit"
            yield _sentence(f"Compared with {source} {package.commit}.", 2)
        if archive.environment:
            yield _sentence(f"Rebuilt with {archive.environment}.", 2)
        for note in archive.notes:
            yield _sentence(note, 2)
        yield from self._files(archive)

    def _files(self, archive: "FileAudit") -> Iterator[Passage]:
        listed, unknown = [], []
        lists_unknown = self._is_alone and archive.result == "unknown"
        harmless: dict[str | None, list[str]] = {}
        for difference in archive.differences:
            if difference.result in GOOD:
                harmless.setdefault(difference.note, []).append(difference.path)
            elif _is_about_whole(archive, difference):
                is_news = difference.note and difference.note not in (archive.reason or "")
                if is_news and difference.result == archive.result:
                    yield _sentence(f"As a whole: {difference.note}.", 2, difference.result)
            elif difference.result == "differs" or (lists_unknown and difference.kind != "added"):
                listed.append(difference)
            else:
                unknown.append(difference.path)
        for difference in listed[:_MOST_LISTED]:
            yield from self._difference(difference)
        if (rest := len(listed) - _MOST_LISTED) > 0:
            yield _sentence(f"And {plural(rest, 'more file')}, which --json lists.", 2)
        if unknown:
            yield _sentence(f"Not confirmed: {short_list(unknown, 3)}.", 2, "unknown")
        if self._is_alone and archive.result != "differs":
            for note, paths in harmless.items():
                yield _sentence(f"Harmless in {short_list(paths, 3)}: {note}.", 2)

    def _difference(self, difference: "Difference") -> Iterator[Passage]:
        path, result = _shortened(visible(difference.path), 200), difference.result
        words = f"{path} {_KINDS[difference.kind]}"
        words += f": {difference.note.rstrip('.')}." if difference.note else "."
        if difference.runs and result == "differs":
            words += f" It takes effect {difference.runs}."
        diff = difference.diff or ""
        if (path, diff) in self._shown:
            words, diff = f"{words} Its diff is above.", ""
        elif diff and self._diff_lines_left <= 0:
            words, diff = f"{words} Its diff is in --json.", ""
        yield _sentence(words, 2, result)
        if diff:
            self._shown.add((path, diff))
            yield Passage(self._start_of(diff), "diff", 2)

    def _start_of(self, diff: str) -> str:
        lines = diff.rstrip("\n").split("\n")[2:]  # the sentence before it names the file
        most = min(_MOST_LINES_OF_A_DIFF, max(self._diff_lines_left, _LEAST_DIFF_LINES))
        if (rest := len(lines) - most) > 1:
            lines[most:] = [f"\\ Cut short: --json has {rest:,} more lines of this diff."]
        self._diff_lines_left -= len(lines)
        return "\n".join(lines)


def _is_about_whole(archive: "FileAudit", difference: "Difference") -> bool:
    """Whether it is a fault of the archive, and not of a file in it that has the same name."""
    is_of_a_file = difference.diff or difference.kind not in ("changed", "ambiguous")
    return difference.path == archive.file and not is_of_a_file


def _sentence(text: str, depth: int, result: Result | None = None) -> Passage:
    return Passage(_shortened(text, _LONGEST_SENTENCE), "sentence", depth, result)


def paragraphs(audit: "Audit") -> list[str]:
    """The table, the differences and how to check them, in Markdown."""
    table = [["package", "version", "result", "detail"]]
    for row in rows(audit):
        name, version, detail = map(_in_table, (row.name, row.version, row.detail))
        table.append(
            [name, version, row.result if row.result in GOOD else f"**{row.result}**", detail]
        )
    parts = [markdown.table(table)]
    for is_listed, group in groupby(passages(audit), lambda passage: passage.depth > 0):
        written = map(_in_markdown, group)
        parts += ["\n".join(written)] if is_listed else written
    if audit.check_command:
        signer = f" It is signed by {markdown.sentence(audit.signer)}." if audit.signer else ""
        parts += [
            f"To check this, run the attached bundle again with samerun.{signer}",
            markdown.block(audit.check_command, "sh"),
        ]
    return parts


def _in_table(text: str) -> str:
    return markdown.span(text) if text else ""


def _in_markdown(passage: Passage) -> str:
    if passage.form == "command":
        return markdown.block(passage.text, "sh")
    if passage.form == "diff":
        lines = markdown.block(passage.text, "diff").split("\n")
        return "\n".join("  " * passage.depth + line for line in lines)
    text = markdown.sentence(passage.text)
    if passage.form == "heading":
        return f"**{text}**"
    return f"{'  ' * (passage.depth - 1)}- {text}" if passage.depth else text
