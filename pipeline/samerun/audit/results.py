"""The results of an audit: of one published file, of one release, and of them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from samerun.audit import report
from samerun.audit.comparison.outcome import Change, Kind, Result, worst
from samerun.core.attest.signers import Signer
from samerun.core.formats.document import Model
from samerun.errors import Exit


class Difference(Model):
    """One file that a published archive and its rebuild do not have alike.

    Attributes:
        path: Its path in the archive.
        kind: "added" if only the published archive has it, "missing", "changed", "mode" or
            "ambiguous".
        result: "equivalent", "unknown" or "differs".
        note: Why it is harmless, unknown or ambiguous.
        runs: When it takes effect unasked, such as "at every start of Python".
        diff: A unified diff from the rebuilt file to the published one. It may be cut short.
    """

    path: str
    kind: Kind
    result: Result
    note: str | None = None
    runs: str | None = None
    diff: str | None = None

    @classmethod
    def of(cls, change: Change) -> Self:
        """The change of a file, without a diff."""
        return cls(path=change.path, kind=change.kind, result=change.result, note=change.note)


class FileAudit(Model):
    """The result for one published wheel or sdist.

    Attributes:
        file: Its name on the index.
        sha256: Its hash, if it was downloaded.
        reason: Why the result is "unknown".
        environment: What rebuilt it, such as "Python 3.12, hatchling 1.25.0".
        differences: Those that matter most come first.
        notes: More that the user should know.
    """

    file: str
    result: Result
    sha256: str | None = None
    reason: str | None = None
    environment: str | None = None
    differences: list[Difference] = Field([])
    notes: list[str] = Field([])


@dataclass(frozen=True)
class PackageAudit:
    """The result for one release.

    Attributes:
        version: Empty if a file of pins names none.
        wheels: Each wheel, held against the sdist.
        sdist: The sdist, held against the repository. None if that was not asked for.
        reason: Why there is no file to judge, as for a release that has no wheel.
        others: Further files that an installer may take. They are all "unknown".
        commit: The commit that the sdist was held against.
        rev: The tag, branch or commit that named it.
        repository: The address that the sdist's metadata gives. It is never contacted.
        is_cached: Whether all of its results come from an earlier audit.
    """

    name: str
    version: str
    wheels: Sequence[FileAudit] = ()
    sdist: FileAudit | None = None
    reason: str | None = None
    others: Sequence[FileAudit] = ()
    commit: str | None = None
    rev: str | None = None
    repository: str | None = None
    is_cached: bool = False

    @property
    def archives(self) -> list[FileAudit]:
        return [*self.wheels, *filter(None, [self.sdist]), *self.others]

    @property
    def result(self) -> Result:
        """The worst result of its files."""
        return worst(archive.result for archive in self.archives)


@dataclass(frozen=True)
class Audit:
    """What an audit found, and the evidence for it.

    Attributes:
        bundle: The signed bundle. None if nothing could be compared.
        signer: Who signed it.
        check_command: The command with which a stranger checks the bundle.
        advice: What to do next. It may name the user's own paths, so no summary has it.
        is_unsigned: Whether the bundle could not be written. `advice` says why.
    """

    packages: Sequence[PackageAudit]
    bundle: Path | None = None
    signer: Signer | None = None
    check_command: str | None = None
    advice: Sequence[str] = ()
    is_unsigned: bool = False

    @property
    def result(self) -> Result:
        """The worst result of its packages."""
        return worst(package.result for package in self.packages)

    @property
    def exit_status(self) -> Exit:
        """1 if a package differs, 2 if the bundle failed, 3 if one is unknown, and otherwise 0."""
        if self.is_unsigned and self.result != "differs":
            return Exit.FAILED
        return {"differs": Exit.DISAGREES, "unknown": Exit.UNKNOWN}.get(self.result, Exit.OK)

    def document(self) -> dict[str, Any]:
        """What `samerun audit --json` prints."""
        return report.document(self)

    def paragraphs(self) -> list[str]:
        """What `samerun audit --markdown` writes."""
        return report.paragraphs(self)

    def rows(self) -> list[report.Row]:
        """Each package's name, version, result and a short detail."""
        return report.rows(self)

    def passages(self) -> list[report.Passage]:
        """The sentences and diffs that follow the table. They are not yet safe to print."""
        return report.passages(self)
