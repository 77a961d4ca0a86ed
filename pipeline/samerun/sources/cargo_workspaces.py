"""Read a Cargo workspace from a source tree: its packages, what they require, and Cargo.lock.

Nothing here runs cargo. `Workspace.outline` is all of a project that cargo sees on the host.
"""

import fnmatch
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from samerun.core.formats.digests import SHA256_PATTERN, sha256_of
from samerun.core.formats.locks import Package
from samerun.errors import SamerunError
from samerun.sources.rust import (
    MANIFEST,
    Table,
    joined,
    manifests,
    read_toml,
    table,
    tables,
    upwards,
)
from samerun.store.tree import Tree

DEFAULT_SOURCE = "crates-io"  # what cargo's settings call its default registry
CRATE_NAME = r"[A-Za-z0-9_][A-Za-z0-9_-]{0,99}"
CRATE_VERSION = r"[0-9]+\.[0-9]+\.[0-9]+(?:[-+][A-Za-z0-9.+-]{1,100})?"
VENDOR = (
    "Run `cargo vendor`, put the settings that it prints in .cargo/config.toml, and commit both."
)

_KINDS = ("dependencies", "build-dependencies", "dev-dependencies")
_RESOLVING_KEYS = ("version", "package", "features", "optional", "default-features")
_PLAIN_REQUIREMENT = re.compile(r"\s*([=^]?)\s*(\d+(?:\.\d+){0,2})\s*")


class Crate(NamedTuple):
    """A release of a crate in a registry."""

    name: str
    version: str
    sha256: str

    @classmethod
    def of(cls, package: Package) -> Self:
        return cls(package.name, package.version, package.sha256)

    @property
    def file(self) -> str:
        return f"{self.name}-{self.version}.crate"

    @property
    def series(self) -> tuple[str, str]:
        """What compatible releases share, as 1.2.0 and 1.9.1 do. One build has only one of them."""
        return self.name, re.sub(r"^((0\.){0,2}\d+).*", r"\1", self.version)


@dataclass(frozen=True)
class Workspace:
    """The packages of a source tree that cargo resolves together."""

    name: str  # what messages call the tree
    locked: dict[Crate, str] | None  # those in Cargo.lock, each with its `source`
    packages: dict[str, Table]  # by folder: the manifest, with only what decides its crates
    members: set[str]  # cargo resolves all features and dev-dependencies only of these packages
    patches: Table

    def is_locked(self) -> bool:
        """Whether Cargo.lock has a release for each requirement, so that cargo adds none."""
        if self.locked is None:
            return False
        patched = {patch.get("package", key) for key, patch in self.patches.items()}
        for folder, manifest in self.packages.items():
            for key, dependency in _dependencies(manifest, folder in self.members):
                name = dependency.get("package", key)
                if "path" in dependency or name in patched:
                    continue
                versions = [crate.version for crate in self.locked if crate.name == name]
                if not any(_may_fit(str(dependency.get("version")), found) for found in versions):
                    return False
        return True

    def outline(self) -> dict[str, Table]:
        """Manifests, by folder, that resolve as the workspace does and name no code or address."""
        members = sorted(map(_place, self.members))
        others = sorted(map(_place, self.packages.keys() - self.members))
        top: Table = {"workspace": {"members": members, "exclude": others, "resolver": "2"}}
        if self.patches:
            top["patch"] = {DEFAULT_SOURCE: self.patches}
        return {"": top} | {_place(folder): self.packages[folder] for folder in self.packages}


def workspaces(name: str, tree: Tree, project: str) -> list[Workspace]:
    """The workspaces that the build of `project` compiles, less those that vendor their crates."""
    found: dict[str, Workspace] = {}
    for manifest in manifests(name, tree, project):
        folder = posixpath.dirname(manifest)
        sources = _source_settings(name, tree, [*upwards(project), *upwards(folder)])
        reader = _Reader(name, tree, sources)
        root = reader.root_of(folder)
        if root not in found and not reader.is_vendored():
            found[root] = reader.workspace(root, folder)
    return list(found.values())


def locked_crates(lock: Table) -> Iterator[tuple[Crate, str]]:
    """Yield each package of a Cargo.lock that is not local, with its `source`."""
    for package in tables(lock, "package"):
        name, version, source = (str(package.get(key, "")) for key in ("name", "version", "source"))
        in_version_1 = table(lock, "metadata").get(f"checksum {name} {version} ({source})", "")
        if source:
            yield Crate(name, version, str(package.get("checksum", in_version_1))), source


def from_elsewhere(name: str, crate: str, place: str) -> SamerunError:
    """The error for a crate that cargo's default registry does not serve."""
    return SamerunError(
        f"The build of {name} takes the crate {crate} from {place}, and samerun fetches crates "
        "only from cargo's default registry.",
        VENDOR,
    )


@dataclass(frozen=True)
class _Reader:
    name: str
    tree: Tree
    sources: dict[str, Table]  # the `[source]` tables of the project's own cargo settings

    def is_vendored(self) -> bool:
        source = self.sources.get(DEFAULT_SOURCE, {})
        if "replace-with" not in source:
            return False
        for _ in self.sources:
            source = self.sources.get(str(source.get("replace-with")), source)
        if source.keys().isdisjoint(["directory", "local-registry"]):
            raise SamerunError(
                f"The cargo settings of {self.name} replace the default registry with a server, "
                "and a build has no network.",
                f"Move that setting to your own cargo settings, outside the project. Or: {VENDOR}",
            )
        return True

    def root_of(self, folder: str) -> str:
        """The folder of the workspace that the package in `folder` belongs to."""
        if stated := table(self._manifest(folder), "package").get("workspace"):
            return joined(folder, str(stated))
        for above in upwards(folder):
            manifest = self._manifest(above)
            if "workspace" not in manifest:
                continue
            if above == folder or not _is_excluded(above, table(manifest, "workspace"), folder):
                return above
        return folder

    def workspace(self, root: str, built: str) -> Workspace:
        locked = self._locked(joined(root, "Cargo.lock"))
        packages: dict[str, Table] = {}
        members: set[str] = set()
        ahead = [built, root, *self._members(root)]
        others: list[str] = []
        while ahead:
            folder = ahead.pop()
            if folder in members or "package" not in self._manifest(folder):
                continue
            if self.root_of(folder) == root:
                members.add(folder)
                packages[folder] = self._package(folder, ahead, locked is not None, is_member=True)
            else:
                others.append(folder)
        patches = {}
        for key, patch in table(table(self._manifest(root), "patch"), DEFAULT_SOURCE).items():
            # Cargo.lock has said whether a patch from Git is in use.
            is_needed = locked is None or "path" in _as_table(patch)
            kept = self._dependency(root, key, patch, others) if is_needed else None
            if kept and "path" in kept:
                patches[key] = kept | {"path": kept["path"].removeprefix("../")}
        while others:
            if (folder := others.pop()) not in packages:
                packages[folder] = self._package(
                    folder, others, locked is not None, is_member=False
                )
        return Workspace(self.name, locked, packages, members, patches)

    def _manifest(self, folder: str) -> Table:
        return read_toml(self.name, self.tree, joined(folder, MANIFEST))

    def _members(self, root: str) -> Iterator[str]:
        settings = table(self._manifest(root), "workspace")
        patterns = [joined(root, pattern) for pattern in _strings(settings, "members")]
        for path in self.tree:
            folder, file = posixpath.split(path)
            if file == MANIFEST and not _is_excluded(root, settings, folder):
                for pattern in patterns:
                    is_as_deep = "**" in pattern or pattern.count("/") == folder.count("/")
                    if is_as_deep and fnmatch.fnmatchcase(folder, pattern):
                        yield folder

    def _locked(self, path: str) -> dict[Crate, str] | None:
        if path not in self.tree:
            return None
        locked = {}
        for crate, source in locked_crates(read_toml(self.name, self.tree, path)):
            kind, _, address = source.partition("+")
            if self._is_replaced(address):
                continue
            if kind != "registry":
                place = "Git" if kind == "git" else "another registry"
                raise from_elsewhere(self.name, crate.name, place)
            if not all(map(re.fullmatch, (CRATE_NAME, CRATE_VERSION, SHA256_PATTERN), crate)):
                raise SamerunError(
                    f"{path} of {self.name} has no valid release and checksum for {crate.name!r}.",
                    "Run `cargo generate-lockfile`.",
                )
            locked[crate] = source
        return locked

    def _is_replaced(self, address: str) -> bool:
        """Whether the project's own settings say where the crates of this address lie."""
        address = re.split(r"[?#]", address)[0]
        for source in self.sources.values():
            stated = str(source.get("git") or source.get("registry")).removeprefix("sparse+")
            if "replace-with" in source and stated == address:
                return True
        return False

    def _package(self, folder: str, ahead: list[str], has_lock: bool, is_member: bool) -> Table:
        """The package's manifest for the outline. Its local dependencies are added to `ahead`."""
        manifest, root = self._manifest(folder), self.root_of(folder)
        shared = table(self._manifest(root), "workspace")
        package = table(manifest, "package")
        version = package.get("version", "0.0.0")
        if isinstance(version, dict):
            version = table(shared, "package").get("version", "0.0.0")
        targets: dict[str, Table] = {}
        for target, kind, key, settings in _declared(manifest):
            base = folder
            if settings.get("workspace"):
                inherited = _as_table(table(shared, "dependencies").get(key))
                features = _strings(inherited, "features") + _strings(settings, "features")
                base, settings = root, settings | inherited | {"features": features}
            kept: Table | None = None
            if kind == "dev-dependencies" and not is_member:
                kept = {"version": "*"}  # it is never resolved, but a feature may name it
            elif not has_lock or settings.keys().isdisjoint(["git", "registry", "registry-index"]):
                kept = self._dependency(base, key, settings, ahead)
            if kept:
                targets.setdefault(target, {}).setdefault(kind, {})[key] = kept
        return {
            "package": {"name": str(package.get("name")), "version": str(version)},
            "lib": {"name": "outline", "path": "lib.rs"},
            "features": table(manifest, "features"),
            "target": targets,
        }

    def _dependency(self, base: str, key: str, stated: object, ahead: list[str]) -> Table | None:
        settings = _as_table(stated)
        kept = {word: settings[word] for word in _RESOLVING_KEYS if word in settings}
        if "path" in settings:
            folder = joined(base, str(settings["path"]))
            if joined(folder, MANIFEST) not in self.tree:
                return None  # if the build needs it, cargo says so there
            ahead.append(folder)
            return kept | {"path": f"../{_place(folder)}"}
        if "git" in settings:
            raise from_elsewhere(self.name, key, "Git")
        if (
            settings.get("registry", DEFAULT_SOURCE) != DEFAULT_SOURCE
            or "registry-index" in settings
        ):
            raise from_elsewhere(self.name, key, "another registry")
        return kept


def _source_settings(name: str, tree: Tree, folders: list[str]) -> dict[str, Table]:
    """The `[source]` tables of the cargo settings in `folders`. The first that has one wins."""
    found: dict[str, Table] = {}
    for folder in folders:
        for file in (".cargo/config", ".cargo/config.toml"):
            sources = table(read_toml(name, tree, joined(folder, file)), "source")
            for key in sources:
                found.setdefault(key, table(sources, key))
    return found


def _is_excluded(root: str, workspace: Table, folder: str) -> bool:
    def lists(key: str) -> bool:
        return any(joined(root, path) in upwards(folder) for path in _strings(workspace, key))

    return lists("exclude") and not lists("members")


def _declared(manifest: Table) -> Iterator[tuple[str, str, str, Table]]:
    """Yield the target, kind, key and settings of each dependency in a Cargo.toml.

    cargo resolves for all targets at once, so each needs only a name of its own.
    """
    targets = table(manifest, "target")
    for number, part in enumerate([manifest, *(table(targets, key) for key in targets)]):
        for kind in _KINDS:
            for key, stated in (table(part, kind.replace("-", "_")) | table(part, kind)).items():
                yield f"target-{number}", kind, key, _as_table(stated)


def _dependencies(manifest: Table, is_member: bool) -> Iterator[tuple[str, Table]]:
    """Yield the dependencies that any Cargo.lock with this package must have."""
    for _, kind, key, settings in _declared(manifest):
        if is_member or not (kind == "dev-dependencies" or settings.get("optional")):
            yield key, settings


def _may_fit(requirement: str, version: str) -> bool:
    """Whether `version` meets a plain requirement such as "1.2". Any other is taken as met."""
    plain = _PLAIN_REQUIREMENT.fullmatch(requirement)
    if not plain:
        return True
    least = [int(part) for part in plain[2].split(".")]
    found = [int(part) for part in re.findall(r"\d+", version)[:3]]
    fixed = len(least)
    if plain[1] != "=":
        fixed = next((number + 1 for number, part in enumerate(least) if part), fixed)
    return found[:fixed] == least[:fixed] and found >= least


def _place(folder: str) -> str:
    """The folder of a package in the outline. It is never a path that the project chose."""
    return f"package-{sha256_of(folder.encode(errors='replace'))[:12]}"


def _as_table(dependency: object) -> Table:
    if not isinstance(dependency, dict):
        return {"version": str(dependency)}
    return {key.replace("_", "-"): value for key, value in dependency.items()}


def _strings(settings: Table, key: str) -> list[str]:
    found = settings.get(key)
    return [str(item) for item in found] if isinstance(found, list) else []
