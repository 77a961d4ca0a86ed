"""The command `samerun bisect`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.console import Console

from samerun import api
from samerun.cli import shared
from samerun.cli.container_options import Jobs, RuntimeOption, api_options
from samerun.cli.output import print_json
from samerun.cli.table import show_table
from samerun.cli.terminal import err, lines, out, plain
from samerun.errors import Exit

_MOST_SKIPPED, _MOST_SKIPPED_BESIDE_A_CULPRIT = 10, 2
_LAST_LINES = 25


def bisect(
    script: Annotated[
        str | None,
        typer.Argument(
            metavar="[SCRIPT]",
            help="A Python or shell script, a notebook, a pytest file or a test id. Without one, "
            "the dependencies of the project in this folder are searched.",
        ),
    ] = None,
    package: Annotated[
        str | None, typer.Option(metavar="NAME", help="Search this package's releases.")
    ] = None,
    git: Annotated[
        str | None, typer.Option(metavar="URL", help="Search this repository's commits.")
    ] = None,
    good: Annotated[
        str | None,
        typer.Option(
            metavar="END",
            help="What passes: a version, a commit, a date, or a requirements file.",
        ),
    ] = None,
    bad: Annotated[
        str | None,
        typer.Option(metavar="END", help="What fails; by default the newest."),
    ] = None,
    python: Annotated[
        str | None, typer.Option(metavar="VERSION", help="The Python to search on.")
    ] = None,
    requirements: Annotated[
        list[str] | None,
        typer.Option(
            "--with", metavar="REQUIREMENT", help="A package that the script needs. Repeatable."
        ),
    ] = None,
    requirement_files: Annotated[
        list[Path] | None,
        typer.Option(
            "--requirements", metavar="FILE", help="A list of the script's packages. Repeatable."
        ),
    ] = None,
    by: Annotated[
        Literal["failure", "output", "time"],
        typer.Option(
            metavar="WHAT", help="What counts as bad: failure (the default), output or time."
        ),
    ] = "failure",
    match: Annotated[
        str | None, typer.Option(metavar="REGEX", help="Any failure that matches this is the bug.")
    ] = None,
    flaky: Annotated[
        bool, typer.Option("--flaky", help="The bug shows only in some runs, so repeat them.")
    ] = False,
    inputs: Annotated[
        list[Path] | None,
        typer.Option(
            "--input", metavar="PATH", help="A file or folder that the script needs. Repeatable."
        ),
    ] = None,
    timeout: Annotated[
        int | None,
        typer.Option(
            min=1, max=86_400, metavar="SECONDS", help="The script's time limit; by default 60."
        ),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Leave this out of each commit. Repeatable."),
    ] = None,
    project: Annotated[
        str | None, typer.Option(metavar="DIR", help="The repository's subfolder to build.")
    ] = None,
    build_programs: Annotated[
        list[str] | None,
        typer.Option(
            "--build-program", metavar="NAME", help="A conda package for its build. Repeatable."
        ),
    ] = None,
    plan: shared.PlanFile = api.DEFAULT_PLAN,
    check: Annotated[
        str | None, typer.Option(metavar="NAME", help="In a project, only this check.")
    ] = None,
    snapshot: Annotated[
        str | None, typer.Option(metavar="NAME", help="In a project, only this snapshot.")
    ] = None,
    key: shared.KeyFile = None,
    sigstore: shared.Sigstore = False,
    sigstore_config: shared.SigstoreConfig = None,
    output: shared.Output = None,
    markdown: shared.Markdown = None,
    allow_downloads: shared.AllowDownloads = False,
    allow_git: shared.AllowGit = None,
    allow_path: shared.AllowPath = None,
    runtime: RuntimeOption = None,
    jobs: Jobs = None,
    as_json: shared.AsJson = False,
) -> None:
    """Find the release, commit, dependency or Python that broke a check.

    It ends in a plan of the last good and the first bad one, and in that plan's signed bundle.
    """
    try:
        result = api.bisect(
            script,
            package=package,
            git=git,
            good=good,
            bad=bad,
            python=python,
            needs=api.ScriptOptions(
                requirements or (),
                inputs or (),
                timeout,
                requirement_files or (),
                build_programs or (),
            ),
            exclude=exclude or (),
            project=project,
            by=by,
            match=match,
            flaky=flaky,
            plan=plan,
            check=check,
            snapshot=snapshot,
            key=key,
            sigstore=sigstore,
            sigstore_config=sigstore_config,
            output=output,
            markdown=markdown,
            consent=shared.consent(False, allow_downloads, allow_git, allow_path),
            options=api_options(runtime, jobs),
        )
    except KeyboardInterrupt:
        err.print(plain("Stopped. The same command goes on from here."))
        raise
    _show(result, err if as_json else out)
    if as_json:
        print_json(result.document())
    raise typer.Exit(result.exit_status)


def _show(result: "api.Bisection", console: Console) -> None:
    if result.traceback:
        console.print("", lines("\n".join(result.traceback.split("\n")[-_LAST_LINES:])), sep="\n")
    if result.results:
        show_table(result.results, console)
    else:
        console.print()
    most = _MOST_SKIPPED_BESIDE_A_CULPRIT if result.culprits else _MOST_SKIPPED
    for name, why in list(result.skipped.items())[:most]:
        console.print(plain(f"Skipped {name}: {why}", "yellow"))
    if (rest := len(result.skipped) - most) > 0:
        console.print(plain(f"Skipped {rest:,} more, which --json lists.", "yellow"))
    style = "bold green" if result.exit_status == Exit.OK else "bold yellow"
    console.print(plain(result.sentence, style))
    for note in (*result.qualifications, *result.notes, *result.advice):
        console.print(lines(note))
    if result.check_command:
        console.print(plain(f"Wrote {result.plan}, and its signed bundle {result.bundle}."))
        console.print(plain(f"Whoever gets that can check it with: {result.check_command}"))
    if result.next_command:
        console.print(plain(f"To narrow it to a commit: {result.next_command}"))
