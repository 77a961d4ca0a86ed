"""Audit all the wheels of a release, with as few of the slow compiled rebuilds as can be."""

from collections.abc import Callable, Sequence
from functools import partial

from samerun.audit.files import FileAuditor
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
            if proof.audit.result == "unknown" and proof.locked and not first.is_pure:
                siblings, wheels = self._settle(wheels, self._as_sibling_of(first))
                found += siblings
        return found

    def _foreign(self, wheels: Sequence[PublishedWheel]) -> list[Found]:
        """Hold each wheel against the others' rebuilds. One that fits none gets its own."""
        found: list[Found] = []
        while wheels:
            if self._rebuilds and not self._why_no_more:
                explained, wheels = self._meet(wheels, self._rebuilds.pop())
                found += explained
            else:
                first, *wheels = wheels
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
        return self._settle(wheels, partial(self._auditor.beside, rebuild))

    def _rebuild(self, wheel: PublishedWheel) -> Found:
        file = wheel.link.filename
        if self._why_no_more:
            return Found(unknown(file, f"it was not rebuilt, since {self._why_no_more}"))
        found = self._files.explained(file, partial(self._auditor.audit, wheel))
        if self._last_met and not found.proof.locked:
            # A wheel's date and generator choose its build's tools, and could choose broken ones.
            work = partial(self._auditor.differing_from, self._last_met, wheel)
            found = self._files.explained(file, work)
        locked, differs = found.proof.locked, found.proof.audit.result == "differs"
        if locked and locked.builder:
            self._rebuilds.append(locked)
        elif not self._auditor.is_readable(wheel):  # its own fault says nothing of the others
            return found
        if not wheel.is_pure and (differs or not locked):
            self._why_no_more = f"{file} differs" if differs else f"{file} could not be"
        return found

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
