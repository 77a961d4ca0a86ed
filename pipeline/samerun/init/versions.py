"""Choose the keys that decide a snapshot's versions: `pins`, `resolution` and `exclude_newer`."""

from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.core.plan.values import moment
from samerun.core.text import short_list
from samerun.errors import SamerunError
from samerun.host.paths import real_path
from samerun.init.draft import DraftSnapshot
from samerun.init.needs import Needs, unreadable
from samerun.init.package_managers import uv_settings
from samerun.project.pins import Pins, read_pins_file


class Versions:
    """Reads each lock or constraints file once, and adds to `notes` what it must leave out."""

    def __init__(self, notes: list[str]) -> None:
        self._notes = notes
        self._pins: dict[Path, Pins | None] = {}

    def snapshot_for(self, needs: Needs) -> DraftSnapshot:
        """A snapshot with only those three keys. Its `pins` starts at the project's folder."""
        locks = needs.declared.locks if needs.follows_lock else []
        files = dict.fromkeys([*locks, *needs.constraint_files])
        usable = [file for file in files if self._read(needs.declared.folder, file)]
        if usable[1:]:
            self._notes.append(f"Left out, since `pins` takes one file: {short_list(usable[1:])}.")
        snapshot = DraftSnapshot(pins=next(iter(usable), None), resolution=needs.resolution)
        if needs.follows_lock and not locks:
            self._follow_uv(needs, snapshot)
        return snapshot

    def constraints_on(self, snapshot: DraftSnapshot, needs: Needs) -> list[str]:
        """The constraints on a snapshot's own `requirements`, which would outrank its `pins`."""
        if snapshot.pins not in needs.constraint_files:
            return []
        pins = self._read(needs.declared.folder, snapshot.pins)
        names = {canonicalize_name(Requirement(line).name) for line in snapshot.requirements}
        lines = [
            f"{pin.name}{pin.bounds}; {pin.marker}".removesuffix("; ")
            for pin in (pins.entries if pins else ())
            if pin.name in names and pin.bounds
        ]
        return [line for line in lines if line not in snapshot.requirements]

    def pins_package(self, folder: Path, snapshot: DraftSnapshot, name: str) -> bool:
        """Whether the snapshot's `pins`, which starts at `folder`, lists this package."""
        pins = self._read(folder, snapshot.pins) if snapshot.pins else None
        return pins is not None and any(pin.name == name for pin in pins.entries)

    def _follow_uv(self, needs: Needs, snapshot: DraftSnapshot) -> None:
        settings = uv_settings(needs.declared)
        if settings.get("resolution") in ("lowest", "lowest-direct"):
            snapshot.resolution = "lowest-direct"
        if "exclude-newer" in settings:
            try:
                snapshot.exclude_newer = str(moment(str(settings["exclude-newer"])))
            except ValueError:
                self._notes.append("Left out of uv: exclude-newer, which is not a date.")

    def _read(self, folder: Path, file: str) -> Pins | None:
        path = real_path(folder / file, folder)
        if path not in self._pins:
            try:
                pins = read_pins_file(folder, file)
                self._pins[path] = pins if pins.entries else None
            except SamerunError as error:
                self._notes.append(f"Left out: {unreadable(error, folder)}")
                self._pins[path] = None
        return self._pins[path]
