"""Hold a bundle's locked hashes against the user's own indexes, conda channel, registry and clones.

A signer chooses both the hashes in a lock and, in a full bundle, the bytes that have them. Only
a source that the user chose can say whether those are upstream's.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from samerun.core.formats.cells import variants_of
from samerun.core.formats.locks import Package
from samerun.core.plan.model import Snapshot
from samerun.core.text import printable, short_list
from samerun.core.trust.verify import Verified
from samerun.errors import Refused, SamerunError
from samerun.fetch.archives import Archives, commit_archive, dependency_archive
from samerun.fetch.file_names import misnamed_in_image, names_its_commit
from samerun.reporting.descriptions import Unchecked, unchecked_sentences
from samerun.rerun.upstream.decision import Contradicted, judge, tool_of
from samerun.sources import git
from samerun.store.progress import Progress

_DISTRUST = "Do not rely on this bundle, and tell its signer."


class _Commit(NamedTuple):
    """A locked commit, with the name under which the user gives its repository."""

    name: str
    archive: Package
    commit: str
    snapshot: Snapshot | None  # None for a dependency


def check_upstream(
    bundle: Verified, archives: Archives, cloned: Collection[str], progress: Progress
) -> list[Unchecked]:
    """Raise Refused if a locked file is not upstream's. Name and return the unchecked ones.

    `cloned` names the git snapshots for which the user gave a repository. Call this after
    `inputs_of` or `supply_archives`, which tell `archives` of those and of the bundle's own files.
    """
    packages, commits = _locked(bundle)
    unchecked = _check_packages(bundle, archives, packages, progress)
    given = {commit.archive.sha256 for commit in commits if commit.name in cloned}
    for commit in commits:
        why = None if commit.archive.sha256 in given else "no repository was given for this commit"
        if commit.name in cloned:
            why = _check_commit(bundle, archives, commit, progress)
        if why:
            unchecked.append(Unchecked(commit.archive.file, why))
    unchecked = list(dict.fromkeys([*unchecked, *_unchecked_downloads(bundle, archives)]))
    for sentence in unchecked_sentences(unchecked):
        progress.note(sentence)
    return unchecked


def check_compiled_wheels(bundle: Verified, archives: Archives, progress: Progress) -> None:
    """Raise Refused if a file is misnamed, or if a wheel for one platform is not upstream's."""
    packages, _ = _locked(bundle)
    if compiled := [package for package in packages if package.is_compiled_wheel]:
        _check_packages(bundle, archives, compiled, progress)


def _locked(bundle: Verified) -> tuple[list[Package], list[_Commit]]:
    """The packages and the commits that the cells need, with the downloads from an index.

    `Locks.packages` will not do: of two entries with one hash, it hides one.
    """
    plan, locks = bundle.experiment.plan, bundle.experiment.locks
    packages, commits = [], {}
    for variant in variants_of(bundle.cells):
        name = plan.lineage(variant.snapshot)[0]
        source = locks.source(variant)
        if source.archive and plan.snapshots[name].git:
            if not names_its_commit(source):
                cause = f"it is not named after the commit {source.commit}"
                raise _refusal(bundle, source.archive, cause)
            commits[name, source.archive] = _Commit(
                name, source.archive, source.commit or "", plan.snapshots[name]
            )
        elif source.archive:  # `verify` has compared its names with each other and with the plan
            packages.append(source.archive)
    for spec in locks.specs(list(bundle.cells)):
        if misnamed := next(misnamed_in_image(spec), None):
            raise _refusal(bundle, *misnamed)
        packages += [package for package in spec.packages() if package.origin != "git"]
        for dependency in spec.sdists:
            if dependency.git:
                archive, commit = dependency.sdist, dependency.git.commit
                commits[archive.name, archive] = _Commit(archive.name, archive, commit, None)
    packages += plan.downloaded_packages(*plan.checks)
    return list(dict.fromkeys(packages)), list(commits.values())


def _check_packages(
    bundle: Verified, archives: Archives, packages: list[Package], progress: Progress
) -> list[Unchecked]:
    from samerun.rerun.upstream.servers import ask_servers  # noqa: PLC0415 (the HTTP client is slow to import)

    with progress.stage("Upstream", len(packages)) as advance:
        asked = ask_servers(archives, packages, bundle.platform, advance)
    findings = [judge(package, asked.answers[package]) for package in packages]
    if contradicted := [finding for finding in findings if isinstance(finding, Contradicted)]:
        first, *others = contradicted
        cause = f"{first.cause}. The bundle locks the SHA-256 {first.package.sha256}"
        if others:
            cause += f". Also not upstream's: {short_list(other.package.file for other in others)}"
        tool = tool_of(first.package.origin)
        next_step = (
            f"{_DISTRUST} If the file comes from another source that you trust, or your mirror "
            f"lacks or repacks it, name that source in {tool}'s settings."
        )
        raise _refusal(bundle, first.package, cause, next_step)
    for failure in asked.failures:
        progress.note(failure.problem if isinstance(failure, SamerunError) else str(failure))
    return [finding for finding in findings if isinstance(finding, Unchecked)]


def _check_commit(
    bundle: Verified, archives: Archives, locked: _Commit, progress: Progress
) -> str | None:
    """Archive the commit from the user's repository, and compare. Returns what stays in doubt."""
    name, archive, _, snapshot = locked
    doubt = "the repository could not be cloned"
    try:
        repository = archives.clones[name]()
        doubt = "the repository lacks this commit"
        commit = git.find_commit(repository, locked.commit, f"The repository given for {name!r}")
    except SamerunError as failure:
        if archive.sha256 in bundle.files.sums.values() or archives.cache.find(archive.sha256):
            progress.note(failure.problem)
            return doubt
        raise SamerunError(
            failure.problem, f"Give --git {name}= a repository that has it."
        ) from None
    if snapshot:
        made = commit_archive(archives.cache, repository, commit, name, snapshot)
    else:
        made = dependency_archive(archives.cache, repository, commit, name)
    if (commit, made.sha256) != (locked.commit, archive.sha256):
        cause = f"the commit {locked.commit} has other files in the repository given for {name!r}"
        raise _refusal(bundle, archive, cause)
    if not git.is_in_history(repository, commit):
        return "this commit is on no branch or tag of the repository"
    if snapshot and not git.stands_for(repository, snapshot.rev or "", commit):
        return "the plan's `rev` does not name this commit in the repository"
    return None


def _unchecked_downloads(bundle: Verified, archives: Archives) -> Iterator[Unchecked]:
    """The downloads with a `url` that come from the bundle, the cache or another's address."""
    plan = bundle.experiment.plan
    for path, download in plan.downloads_of(*plan.checks).items():
        is_at_hand = download.sha256 in archives.suppliers or archives.cache.find(download.sha256)
        if download.url and is_at_hand and download not in archives.downloaded:
            yield Unchecked(path, "this download does not come from its address")


def _refusal(bundle: Verified, package: Package, cause: str, next_step: str = _DISTRUST) -> Refused:
    return Refused(printable(f"{bundle.label}: {package.file}: {cause}."), next_step)
