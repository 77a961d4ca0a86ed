"""Work out where each package of a uv.lock is installed.

Other locks give each package its marker. uv puts markers on the dependencies between packages.
"""

from samerun.core.plan.requirements import without_extras
from samerun.project.derived_plans import Table

_Way = frozenset[str]  # the markers along one chain of dependencies, which must all hold

_MOST_WAYS = 32  # a package with more is taken to be needed everywhere


def markers_in_uv_lock(lock: Table) -> dict[str, str]:
    """The marker of each package that the lock's project, with all its extras and groups, needs.

    It is "" for one that is needed everywhere. Another tool's lock gives no markers.
    """
    if "version" not in lock:
        return {}
    edges: dict[str, list[Table]] = {}
    pending: list[tuple[str, _Way]] = []
    for package in lock["package"]:
        edges.setdefault(package["name"], []).extend(_dependencies(package))
        if package.get("source", {}).keys() & {"editable", "virtual"}:
            pending.append((package["name"], frozenset()))
    ways: dict[str, list[_Way]] = {}
    for name, way in pending:  # grows as it goes
        known = ways.get(name, [])
        if any(other <= way for other in known):
            continue
        if len(known) >= _MOST_WAYS:
            way = frozenset()
        ways[name] = [other for other in known if not way <= other] + [way]
        for edge in edges[name]:
            more = {without_extras(edge["marker"])} if "marker" in edge else set()
            pending.append((edge["name"], way | more))
    return {name: _marker(found) for name, found in ways.items()}


def _dependencies(package: Table) -> list[Table]:
    found = list(package.get("dependencies", ()))
    for key in ("optional-dependencies", "dev-dependencies"):
        for listed in package.get(key, {}).values():
            found += listed
    return found


def _marker(ways: list[_Way]) -> str:
    alternatives = []
    for way in ways:
        alternatives.append(" and ".join(f"({marker})" for marker in sorted(way)))
    return " or ".join(alternatives)
