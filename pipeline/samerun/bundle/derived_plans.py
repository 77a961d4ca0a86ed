"""What the plans that are derived from a bundle's have in common."""

from samerun.core.plan.model import Plan
from samerun.core.plan.writing import Table, table_of


def document_without_pins(plan: Plan) -> Table:
    """The plan's keys, less `pins`, which names a file of the host that no bundle has."""
    snapshots = {name: table_of(each, "pins") for name, each in plan.snapshots.items()}
    # A snapshot with no key at all is written by leaving the table out, or else needs one.
    tables = {name: each or {"python": plan.pythons(name)} for name, each in snapshots.items()}
    has_any = "snapshots" in plan.model_fields_set
    return table_of(plan, "pins", "snapshots") | ({"snapshots": tables} if has_any else {})


def as_a_folder(plan: Plan, name: str, path: str) -> Table:
    """The table of a `path` snapshot that is installed as the snapshot `name` is."""
    about_files = ("pypi", "sdist", "sha256", "git", "rev", "include", "exclude", "version")
    settings = plan.settings(name).data()
    kept = {key: v for key, v in settings.items() if key not in (*about_files, "blobs", "pins")}
    return kept | {"path": path}
