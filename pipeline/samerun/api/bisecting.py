"""The command that finds what broke a check, and ends in a signed bundle: bisect."""

import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement

from samerun.api.bisector import Bisector, ScriptSource
from samerun.api.options import Options
from samerun.api.paths import DEFAULT_PLAN, AnyPath, optional_path
from samerun.api.steps import open_stages
from samerun.bisect.dependencies import commit_and_date
from samerun.bisect.result import Bisection
from samerun.bisect.script import ScriptOptions
from samerun.core.plan.values import python_version
from samerun.errors import SamerunError
from samerun.models.consent import Consent
from samerun.project.outputs import record_outputs
from samerun.project.plan import Project
from samerun.release.secrets import refuse_git_login
from samerun.run.selection import Selection
from samerun.signers.choose import choose_signing
from samerun.store.destinations import check_bundle_destination, check_summary, write_summary


def bisect(
    script: AnyPath | None = None,
    *,
    package: str | None = None,
    git: str | None = None,
    good: str | None = None,
    bad: str | None = None,
    python: str | None = None,
    needs: ScriptOptions = ScriptOptions(),
    exclude: Sequence[str] = (),
    plan: AnyPath = DEFAULT_PLAN,
    check: str | None = None,
    snapshot: str | None = None,
    key: AnyPath | None = None,
    sigstore: bool = False,
    sigstore_config: AnyPath | None = None,
    output: AnyPath | None = None,
    markdown: AnyPath | None = None,
    consent: Consent = Consent(),
    options: Options = Options(),
) -> Bisection:
    """Find the release, the commit or the changes of dependencies that broke or fixed a check.

    With a `script`, it searches the releases of `package`, or the commits of the repository `git`,
    less the paths in `exclude`. Without one, it searches the dependencies of the project's `plan`,
    from the commit or date `good` up to the locks on disk.
    """
    _check_usage(script, package, git, good, bad, needs, exclude, check or snapshot)
    output, summary = optional_path(output), optional_path(markdown)
    check_summary(summary)
    check_bundle_destination(output or Path("dist/bisect.zip"))
    project = None if script else Project(Path(plan))
    if project:
        commit_and_date(str(good), project.folder)
    signing = choose_signing(
        optional_path(key), sigstore, optional_path(sigstore_config), options.progress
    )
    with open_stages(
        options, rehash=True, strongest=bool(project and project.is_unpacked)
    ) as stages:
        bisector = Bisector(stages, signing, output, summary, consent, options)
        if project:
            selection = Selection(python or (), snapshot or (), check or ())
            result = bisector.dependencies(project, selection, str(good))
        else:
            address = unquote(git.removeprefix("file://")) if git and git[:8] == "file:///" else git
            source = ScriptSource(package, address, good, bad, exclude)
            result = bisector.script(os.fspath(script or ""), source, _python(python), needs)
    if summary:
        write_summary(summary, result.paragraphs())
        if project:
            record_outputs(project, [summary])
    return result


def _python(given: str | None) -> str | None:
    try:
        return given and python_version(given)
    except ValueError as error:
        raise SamerunError(f"--python: {error}.", "Write it like 3.12.") from None


def _check_usage(
    script: AnyPath | None,
    package: str | None,
    git: str | None,
    good: str | None,
    bad: str | None,
    needs: ScriptOptions,
    exclude: Sequence[str],
    cell: str | None,
) -> None:
    see = "`samerun bisect --help` has examples."
    if script is None:
        if package or git or bad or exclude or needs != ScriptOptions():
            raise SamerunError("Those options need a script to run.", see)
        if not good:
            raise SamerunError("bisect needs a script, or in a project --good.", see)
        return
    if cell:
        raise SamerunError("--check and --snapshot are for a project, and take no script.", see)
    if not (package or git):
        raise SamerunError("A script needs --package NAME or --git URL.", see)
    if exclude and not git:
        raise SamerunError("--exclude leaves files out of commits, so it needs --git.", see)
    if git and not good:
        raise SamerunError("--git needs --good: a commit at which the script passes.", see)
    refuse_git_login(git or "", "--git")
    try:
        has_bounds = package and Requirement(package).specifier
    except InvalidRequirement:
        raise SamerunError(f"{package!r} is not the name of a package.", see) from None
    if has_bounds:
        raise SamerunError("--package takes no version.", "Name the ends with --good and --bad.")
