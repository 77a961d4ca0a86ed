"""Decide whether a run's files may be published in a bundle, and say which plan line settles it."""

import glob
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from samerun.advice.programs import plan_line, table_name
from samerun.core.attest.signatures import SigningKey
from samerun.core.formats import bundle_paths
from samerun.core.formats.cells import Cell, Variant, variants_of
from samerun.core.formats.document import Malformed
from samerun.core.formats.sealing import check_distinct, check_entry_name
from samerun.core.trust.verify import Verified
from samerun.errors import SamerunError
from samerun.host.engines import or_bubblewrap
from samerun.models.recorder import readable_texts
from samerun.project.files import ProjectFiles
from samerun.release.payload import PayloadCollector, cell_files
from samerun.release.scanning import SIGNING_KEY, Scanner, Secret
from samerun.release.secrets import KeyWatch
from samerun.reporting.secrets import HOME_FOLDER, PASSWORD, ROUTE_KEY, RouteKeys, kind_of_file
from samerun.run.results import CellResult, Results
from samerun.sources.edits import hidden_from_git
from samerun.sources.folder import Folder
from samerun.store.tree import File, Link, Tree, files_of, folders_of

_REPEATING_THE_LOG = (bundle_paths.VERDICT, bundle_paths.RUN_RECORD)
_NEVER_PUBLISHED = (SIGNING_KEY, ROUTE_KEY)
_HIDDEN = "content that Git does not hold"
_MOST_LISTED = 20
_MOST_NAMES = 20
_SIGNED_URL = re.compile(r"[?&][\w-]*(token|signature|secret|key|\bsig)=", re.IGNORECASE)
_PATCHED_FILE = re.compile(rb'^(?:---|\+\+\+) "?([^\t\n"]+)', re.MULTILINE)


class Unpublishable(SamerunError):
    """The error for files that may not enter a bundle."""


@dataclass(frozen=True)
class _Objection:
    """A reason not to publish one file, and what the plan can say about it."""

    where: str
    why: str
    kind: str | None  # of the secret that it holds, or _HIDDEN; None if it is only untracked
    publish: str | None = None  # the path for `publish`, unless that cannot free it
    exclude: tuple[str, str, str] | None = None  # as in ("snapshots", "current", "deploy.pem")


class PublicationCheck:
    """The look that every file of the user's gets before it enters a bundle.

    A secret in a file that the plan's `publish` names is public. Its copies in a wheel, a log or
    an output then need no line of their own.
    """

    def __init__(
        self, payload: PayloadCollector, key: SigningKey, route_keys: Mapping[str, str]
    ) -> None:
        self._payload = payload
        self._inputs = payload.inputs
        self._plan = payload.inputs.experiment.plan
        self._scanner = Scanner(
            KeyWatch(key), payload.archives.cache.scratch, RouteKeys(route_keys)
        )
        self._scanned: dict[tuple[str, str], list[Secret]] = {}
        self._recordings: set[str] = set()  # their paths in the bundle
        self._public: set[bytes] = set()
        self._publicly_patched: set[str] = set()  # the paths in patches that `publish` names

    def check_sources(self, files: ProjectFiles, cells: Sequence[Cell], full: bool) -> None:
        """Raise if the plan, a patch, an input or a snapshot has a file that may not go out."""
        objections = [*self._hidden_plan_and_patches(files), *self._plan_and_patches(files)]
        for check, tree in self._inputs.check_inputs.items():
            if tree:
                objections += self._tree(("checks", check), tree, files.input_folder())
        for name, file in self._inputs.downloads.items() if full else ():
            objections += self._judge(name, self._secrets(name, file), name)
        for variant in variants_of(cells):
            name = self._plan.lineage(variant.snapshot)[0]
            if (path := self._plan.snapshots[name].path) is not None:
                tree, folder = files.snapshot_tree(name), files.folder(path)
                artifacts = files.artifacts(name)
                objections += self._tree(("snapshots", name), tree, folder, path, artifacts)
            elif self._plan.snapshots[name].wheels:
                objections += self._given_wheels(files, name)
            elif self._plan.snapshots[name].git:
                objections += self._tree(("snapshots", name), self._of_commit(variant, full), None)
        locks = self._inputs.experiment.locks
        for key, below in self._inputs.member_folders.items():
            tree = self._inputs.member_trees[key]
            found = self._tree(("members", key[1]), tree, files.folder(below), below)
            objections += [replace(objection, exclude=None) for objection in found]
        for dependency in locks.git_dependencies(cells) if full else ():
            name, tree = dependency.sdist.name, self._payload.archives.tree(dependency.sdist)
            found = self._tree(("packages", name), tree, None, name)
            objections += [replace(objection, exclude=None) for objection in found]
        self._refuse(objections)

    def check_distributions(self, cells: Sequence[Cell]) -> None:
        """Raise if a build put a secret into the wheel or sdist of a `path` snapshot."""
        objections = []
        for variant in variants_of(cells):
            for name, file in self._payload.distributions(variant).items():
                for secret in self._unpublished(self._secrets(name, file)):
                    # An sdist has the project's files below a top folder.
                    path = secret.member.partition("/")[2] if ".tar" in name else secret.member
                    if not any(
                        f"/{known}".endswith(f"/{path}") for known in self._publicly_patched
                    ):
                        where = f"{variant.snapshot}/{name}"
                        objections += self._judge(where, [secret], path or name)
        self._refuse(objections, "Change the project's build, so that it leaves that out.")

    def check_results(self, results: Results, original: Verified | None) -> None:
        """Raise if a cell's files hold a secret, unless the `original` of a rerun has it."""
        objections = []
        cells = [result.cell for result in results.cells]
        folders = map(bundle_paths.cell_folder, cells)
        self._recordings = {f"{folder}/{bundle_paths.RECORDING}" for folder in folders}
        published = cache(lambda: self._secrets_of(original, cells) if original else set())
        for result in results.cells:
            folder = bundle_paths.cell_folder(result.cell)
            for path, file in cell_files(result).items():
                secrets = self._secrets(path, file)
                if original:
                    secrets = [one for one in secrets if _is_new(one, path, result, published())]
                inside = path.removeprefix(f"{folder}/")
                # The verdict and the run record repeat test ids and messages from the log.
                name = bundle_paths.LOG if inside in _REPEATING_THE_LOG else inside
                names = f"{folder}/{name}", name, name.removeprefix(f"{bundle_paths.OUTPUTS}/")
                objections += self._judge(path, self._unpublished(secrets), *names)
        if original:  # its plan cannot be edited
            objections = [replace(objection, publish=None) for objection in objections]
        see = f"The files are in {results.folders[results.cells[0].cell].parents[3]}."
        step = "Change the check, so that it leaves that out."
        if any(objection.kind == HOME_FOLDER for objection in objections):
            step = or_bubblewrap(
                "An engine without root shows that path to a cell. Use one with root"
            )
        elif original:
            step = "Tell the bundle's signer, who can change the check or the plan's `publish`."
        self._refuse(objections, f"{see} {step}")

    def _unpublished(self, secrets: Iterable[Secret]) -> list[Secret]:
        return [secret for secret in secrets if secret.digest not in self._public]

    def _hidden_plan_and_patches(self, files: ProjectFiles) -> Iterator[_Objection]:
        for path, reason in files.hidden_plan_and_patches().items():
            yield from self._judge_hidden(path, reason, path)

    def _plan_and_patches(self, files: ProjectFiles) -> Iterator[_Objection]:
        plan_file = str(files.project.plan_file)
        in_plan = self._secrets(bundle_paths.PLAN, files.project.plan_bytes)
        urls = [download.url for download in (self._plan.downloads or {}).values() if download.url]
        in_plan += [Secret(PASSWORD, url.encode()) for url in urls if _SIGNED_URL.search(url)]
        yield from self._judge(plan_file, in_plan, bundle_paths.PLAN)
        for name, patch in self._inputs.patches.items():
            path = self._plan.snapshots[name].patch or ""
            folder = files.folder(".")
            touched = [found.decode(errors="replace") for found in _PATCHED_FILE.findall(patch)]
            if self._plan.publishes(path):
                self._publicly_patched.update(touched)
            kinds = {kind_of_file(file, patch) for file in touched}
            secrets = self._secrets(path, patch) + [Secret(kind, patch) for kind in kinds if kind]
            if secrets and folder.in_git and folder.untracked([path]):
                yield _untracked(path, secrets)
            else:
                yield from self._judge(path, secrets, path)

    def _given_wheels(self, files: ProjectFiles, snapshot: str) -> Iterator[_Objection]:
        paths = files.wheel_paths(snapshot)
        for name, file in files_of(files.snapshot_tree(snapshot)).items():
            for secret in self._secrets(name, file):
                yield from self._judge(paths[name], [secret], secret.member or name, paths[name])

    def _of_commit(self, variant: Variant, full: bool) -> Tree:
        """The files of a `git` snapshot that a bundle gets. The repository may well be private."""
        source = self._inputs.experiment.locks.source(variant)
        assert source.archive
        return {
            path: node
            for path, node in self._payload.archives.tree(source.archive).items()
            if full or path in source.blobs or path in source.licenses
        }

    def _tree(
        self,
        table: tuple[str, str],
        tree: Tree,
        folder: Folder | None,
        below: str = ".",
        artifacts: Collection[str] = (),
    ) -> Iterator[_Objection]:
        """Object to the secrets among the files of a plan's `table`, and to what Git lacks."""
        files = files_of(tree)
        untracked = set(folder.untracked(tree) if folder and folder.in_git else ())
        hidden = hidden_from_git(folder.root, tree) if folder else {}
        links = _links_by_target(tree)
        for path in tree:
            known_as = _names_of(path, links) if path in files else []
            if folder and known_as and path in folder.followed:
                known_as = [*known_as, folder.followed[path]]
            secrets = [secret for name in known_as for secret in self._secrets(name, files[path])]
            where = posixpath.normpath(posixpath.join(below, path))
            name = path if where.startswith(("../", "/")) else where
            if path in untracked and path not in artifacts:
                objections = [_untracked(where, secrets)]
            else:
                objections = self._judge(where, secrets, name)
            if path in hidden:
                objections = self._judge_hidden(where, hidden[path], name) or objections
            for objection in objections:
                yield replace(objection, exclude=(*table, path))
        try:
            check_distinct(files if folder else ())
            for path in files if folder else ():
                check_entry_name(path)
        except Malformed as error:
            raise SamerunError(
                f"The {table[0][:-1]} {table[1]!r} cannot go into a bundle: {error}.",
                "Rename it, or add it to `exclude`.",
            ) from None

    def _judge_hidden(self, where: str, reason: str, name: str) -> list[_Objection]:
        """The objection to content that Git lacks. A folder or glob in `publish` is no consent."""
        if glob.escape(name) in (self._plan.publish or ()):
            return []
        return [_Objection(where, f"Git does not hold this content, and {reason}", _HIDDEN)]

    def _judge(self, where: str, secrets: Sequence[Secret], *names: str) -> list[_Objection]:
        """The objection to a file's secrets, unless `publish` has one of the file's `names`."""
        if not secrets:
            return []
        first = min(secrets, key=lambda secret: secret.kind not in _NEVER_PUBLISHED)
        if first.kind not in _NEVER_PUBLISHED and self._plan.publishes(*names):
            self._public.update(secret.digest for secret in secrets)
            return []
        member = f" ({first.member})" if first.member else ""
        line = f", in line {first.line}" if first.line else ""
        publish = None if first.kind in _NEVER_PUBLISHED else names[0]
        source = f" from {first.source}" if first.source else ""
        why = f"it holds {first.kind}{source}{line}"
        return [_Objection(where + member, why, first.kind, publish)]

    def _secrets(self, path: str, file: File | bytes) -> list[Secret]:
        if isinstance(file, bytes):
            return self._scanner.scan(path, len(file), [file])
        if (key := (path, file.sha256)) not in self._scanned:
            self._scanned[key] = self._scan(path, file.size, file.chunks())
        return self._scanned[key]

    def _scan(self, path: str, size: int, chunks: Iterable[bytes]) -> list[Secret]:
        if path not in self._recordings:
            return self._scanner.scan(path, size, chunks)
        found = []
        for number, text in enumerate(readable_texts(chunks), 1):
            found += [secret._replace(line=number) for secret in self._secrets(path, text)]
        return found

    def _secrets_of(self, bundle: Verified, cells: Iterable[Cell]) -> set[object]:
        """The digest of each secret that a bundle has made public, and its path with its kind."""
        found = []
        for path in bundle.files.sums:
            if not path.startswith("packages/"):
                found.append((path, self._scan(path, bundle.files.size(path), bundle.chunks(path))))
        for variant in variants_of(cells):
            if self._plan.origin(variant.snapshot).git:
                for path, file in files_of(self._of_commit(variant, full=True)).items():
                    if bundle.full or self._plan.publishes(path):
                        found.append((path, self._secrets(path, file)))
        public: set[object] = set()
        for path, secrets in found:
            for secret in secrets:
                here = path.replace(f"-{bundle.platform}/", f"-{self._payload.images.platform}/")
                public |= {secret.digest, (here, secret.kind)}
        return public

    def _refuse(self, objections: Sequence[_Objection], first_step: str = "") -> None:
        if not objections:
            return
        reasons = {objection.where: objection.why for objection in reversed(objections)}
        listed = [f"  {where}: {reasons[where]}" for where in sorted(reasons)[:_MOST_LISTED]]
        if unlisted := len(reasons) - len(listed):
            listed.append(f"  and {unlisted:,} more")
        steps = [*self._excluding(objections)] or [first_step or "Take that out."]
        if any(objection.kind == SIGNING_KEY for objection in objections):
            steps.append("Keep the signing key outside the project. `publish` never frees it.")
        if any(objection.kind == ROUTE_KEY for objection in objections):
            steps.append(
                "`publish` never frees a route's key. If the key is a word that is there by "
                "chance, put a random key in its variable. If the provider quoted it, revoke it."
            )
        if any(objection.kind == _HIDDEN for objection in objections):
            steps.append(
                "Or put back what Git holds. If such a file is meant to be public as it is on "
                "disk, add its whole path to `publish`."
            )
        if any(objection.kind is None for objection in objections):
            steps.append(
                "Or list untracked files in .gitignore. Have Git track one only if you have read "
                "it, and want everyone to see it."
            )
        if public := [objection.publish for objection in objections if objection.publish]:
            how = "make this its `publish` line" if self._plan.publish else "put this at its top"
            steps += [
                f"If they are meant to be public, like test keys, open the plan and {how}:",
                _line("publish", self._plan.publish, public),
            ]
        problem = "No bundle was written, because it would publish these files:"
        raise Unpublishable("\n".join([problem, *listed]), "\n".join(steps))

    def _excluding(self, objections: Sequence[_Objection]) -> Iterator[str]:
        paths: dict[tuple[str, str], list[str]] = {}
        for kind, name, path in filter(None, (objection.exclude for objection in objections)):
            paths.setdefault((kind, name), []).append(path)
        for (kind, name), unwanted in paths.items():
            table = (self._plan.snapshots if kind == "snapshots" else self._plan.checks)[name]
            lock = ", and run `samerun lock`" if getattr(table, "git", None) else ""
            how = "make this the `exclude` line" if table.exclude else "put this"
            yield f"To leave them out, {how} under {table_name(kind, name)} in the plan{lock}:"
            yield _line("exclude", table.exclude, unwanted)


def _is_new(secret: Secret, path: str, result: CellResult, old: set[object]) -> bool:
    """Whether a rerun's cell can have got a secret from elsewhere than the original bundle."""
    if secret.kind in _NEVER_PUBLISHED:
        return True
    if secret.kind == HOME_FOLDER:
        return secret.digest not in old
    has_other_sources = result.identity.routing or result.identity.source.commit
    # A check may make up another key in every run, so the same kind of secret counts as old.
    return bool(has_other_sources) and old.isdisjoint([secret.digest, (path, secret.kind)])


def _untracked(where: str, secrets: Sequence[Secret]) -> _Objection:
    kind = secrets[0].kind if secrets else None
    holding = f", and it holds {kind}" if kind else ""
    return _Objection(where, f"Git does not track it{holding}", kind)


def _links_by_target(tree: Tree) -> dict[str, list[str]]:
    links: dict[str, list[str]] = {}
    for path, node in tree.items():
        if isinstance(node, Link):
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), node.target))
            links.setdefault(target, []).append(path)
    return links


def _names_of(path: str, links: dict[str, list[str]]) -> list[str]:
    """A file's path, and those that it has through links. A link may be what is called `.env`."""
    names = [path]
    for name in names if links else ():
        for target in (name, *folders_of([name])):
            names += [link + name.removeprefix(target) for link in links.get(target, ())]
        if len(names) > _MOST_NAMES:  # links may form a ring
            break
    return names


def _line(key: str, patterns: Sequence[str] | None, paths: Iterable[str]) -> str:
    return f"  {plan_line(key, [*(patterns or ()), *map(glob.escape, paths)])}"
