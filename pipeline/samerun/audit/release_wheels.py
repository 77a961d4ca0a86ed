"""Audit all the wheels of a release, with as few of the slow compiled rebuilds as can be."""

from collections.abc import Callable, Sequence
from functools import partial

from samerun.audit.comparison.outcome import GOOD
from samerun.audit.files import FileAuditor
from samerun.audit.foreign_wheels import Mark, differing_from, if_it_fits, marks_of
from samerun.audit.proofs import Found, unknown
from samerun.audit.published import Published, PublishedWheel
from samerun.audit.pythons import OWN_PYTHON
from samerun.audit.rebuilds import LockedTable, Rebuild
from samerun.audit.siblings import are_siblings
from samerun.audit.wheels import WheelAuditor
from samerun.fetch.archives import DOWNLOADS_AT_ONCE
from samerun.store.threads import in_parallel


def audit_wheels(files: FileAuditor, published: Published) -> list[Found]:
    """The result for each wheel. Those that this platform can install come first."""
    return _ReleaseWheels(files, WheelAuditor(files, published)).audit(published.wheels)


class _ReleaseWheels:
    def __init__(self, files: FileAuditor, auditor: WheelAuditor) -> None:
        self._files, self._auditor = files, auditor
        self._rebuilds: list[LockedTable] = []  # that the foreign wheels have yet to meet
        self._last_met: Rebuild | None = None  # every foreign wheel that is left differs from it
        self._why_no_more: str | None = None  # once set, no compiled wheel is rebuilt
        self._shown: set[Mark] = set()  # the differences of the wheels so far

    def audit(self, wheels: Sequence[PublishedWheel]) -> list[Found]:
        native, foreign = list[PublishedWheel](), list[PublishedWheel]()
        for wheel in wheels:
            (foreign if self._auditor.is_foreign(wheel) else native).append(wheel)
        return [*self._native(sorted(native, key=self._rank)), *self._foreign(foreign)]

    def _rank(self, wheel: PublishedWheel) -> tuple[bool, bool]:
        """Pure wheels come first, and then the one that the user's own Python would install."""
        if wheel.is_pure:
            return False, False
        return True, OWN_PYTHON not in self._files.pythons.installing(wheel)

    def _native(self, wheels: Sequence[PublishedWheel]) -> list[Found]:
        """Rebuild each wheel. Once binaries do not repeat, rebuild only those with other files."""
        found: list[Found] = []
        while wheels:
            first, *wheels = wheels
            found.append(self._rebuild(first))
            proof = found[-1].proof
            if proof.audit.result not in GOOD and proof.audit.environment and not first.is_pure:
                siblings, wheels = self._settle(wheels, self._as_sibling_of(first))
                found += siblings
        return found

    def _foreign(self, wheels: Sequence[PublishedWheel]) -> list[Found]:
        """Hold each wheel against the others' rebuilds. One that fits none gets its own."""
        found: list[Found] = []
        while wheels:
            if self._rebuilds:
                explained, wheels = self._meet(wheels, self._rebuilds.pop(0))
                found += explained
                continue
            first, *wheels = wheels
            if self._last_met and (self._shown or self._why_no_more):
                found.append(self._without_rebuild(first, self._last_met))
            else:
                found.append(self._rebuild(first))
        return found

    def _meet(
        self, wheels: Sequence[PublishedWheel], locked: LockedTable
    ) -> tuple[list[Found], Sequence[PublishedWheel]]:
        """The results of the foreign wheels that fit this rebuild, and the wheels that are left."""
        rebuild = self._files.explained("", partial(self._auditor.rebuilt, locked))
        if isinstance(rebuild, Found):
            self._why_no_more = f"an earlier rebuild is of no use: {rebuild.proof.audit.reason}"
            return [], wheels
        self._last_met = rebuild
        return self._settle(wheels, partial(if_it_fits, self._auditor, rebuild))

    def _rebuild(self, wheel: PublishedWheel) -> Found:
        file = wheel.link.filename
        if self._why_no_more:
            return Found(unknown(file, f"it was not rebuilt, since {self._why_no_more}"))
        found = self._files.explained(file, partial(self._auditor.audit, wheel))
        locked = found.proof.locked
        if locked and locked.builder:
            self._rebuilds.append(locked)
        # A wheel's own fault says nothing of the others.
        elif not (wheel.is_pure or locked) and self._auditor.readable(wheel):
            self._why_no_more = f"{file} could not be"
        if self._last_met and not locked:
            # A wheel's date and generator choose its build's tools, and could choose broken ones.
            return self._without_rebuild(wheel, self._last_met)
        self._shown |= self._marks(wheel, found)
        return found

    def _without_rebuild(self, wheel: PublishedWheel, other: Rebuild) -> Found:
        """The result for a foreign wheel that differs from `other`. Each difference shows once."""
        file = wheel.link.filename
        found = self._files.explained(file, partial(differing_from, self._auditor, other, wheel))
        marks = self._marks(wheel, found)
        if marks and marks <= self._shown:
            return Found(unknown(file, "it differs only in what is shown for other wheels"))
        self._shown |= marks
        return found

    def _marks(self, wheel: PublishedWheel, found: Found) -> set[Mark]:
        if found.proof.audit.result != "differs":
            return set()
        return marks_of(self._auditor.readable(wheel), found.proof.audit.differences)

    def _settle(
        self, wheels: Sequence[PublishedWheel], shortcut: Callable[[PublishedWheel], Found | None]
    ) -> tuple[list[Found], list[PublishedWheel]]:
        """The results that `shortcut` finds without a rebuild, and the wheels that are left."""

        def settle(wheel: PublishedWheel) -> Found | None:
            return self._files.explained(wheel.link.filename, partial(shortcut, wheel))

        results = in_parallel(settle, wheels, DOWNLOADS_AT_ONCE)
        left = [wheel for wheel, found in zip(wheels, results, strict=True) if found is None]
        return list(filter(None, results)), left

    def _as_sibling_of(self, first: PublishedWheel) -> Callable[[PublishedWheel], Found | None]:
        archive = self._auditor.archive(first)

        def shortcut(wheel: PublishedWheel) -> Found | None:
            if not are_siblings(archive, self._auditor.archive(wheel)):
                return None
            reason = f"but for its binaries, it has the files of {archive.name}"
            return Found(unknown(wheel.link.filename, reason))

        return shortcut
