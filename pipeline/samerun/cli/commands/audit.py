"""The command `samerun audit`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from samerun import api
from samerun.cli import shared
from samerun.cli.container_options import Jobs, RuntimeOption, api_options
from samerun.cli.output import print_json
from samerun.cli.terminal import err, lines, out, plain

_RESULT_STYLES = {"differs": "red", "unknown": "yellow"}
_DIFF_STYLES = {"+": "red", "-": "cyan", "@": "dim", "\\": "yellow"}  # + is the suspect's


def audit(
    packages: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME==VERSION]...",
            help="A release on your index. A wheel's file name audits only that wheel.",
        ),
    ] = None,
    pins: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Audit every package of this lock or requirements file."),
    ] = None,
    git: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Also compare the sdist with this repository."),
    ] = None,
    rev: Annotated[
        str | None,
        typer.Option(
            "--rev", metavar="REV", help="The tag or commit there; by default the version's tag."
        ),
    ] = None,
    key: shared.KeyFile = None,
    sigstore: shared.Sigstore = False,
    sigstore_config: shared.SigstoreConfig = None,
    output: shared.Output = None,
    markdown: shared.Markdown = None,
    runtime: RuntimeOption = None,
    jobs: Jobs = None,
    as_json: shared.AsJson = False,
) -> None:
    """Check that a published wheel is what its source builds.

    It rebuilds the wheel from the sdist, compares the two, and writes a signed bundle. The exit
    status is 1 if a package differs, and otherwise 3 if one is unknown.
    """
    result = api.audit(
        packages or (),
        pins=pins,
        git=git,
        rev=rev,
        key=key,
        sigstore=sigstore,
        sigstore_config=sigstore_config,
        output=output,
        markdown=markdown,
        options=api_options(runtime, jobs),
    )
    console = err if as_json else out
    _show_table(result, console)
    _show_passages(result, console)
    _show_bundle(result, console)
    if as_json:
        print_json(result.document())
    raise typer.Exit(result.exit_status)


def _show_table(result: "api.Audit", console: Console) -> None:
    """Print one line for each package, which is never folded, so that it can be searched."""
    rows = [[plain(entry) for entry in ("package", "version", "result", "detail")]]
    for entry in rows[0]:
        entry.stylize("bold")
    for row in result.rows():
        verdict = plain(row.result, _RESULT_STYLES.get(row.result, "green"))
        rows.append([plain(row.name), plain(row.version), verdict, plain(row.detail)])
    for column in list(zip(*rows, strict=True))[:-1]:
        width = max(entry.cell_len for entry in column)
        for entry in column:
            entry.pad_right(width - entry.cell_len)
    console.print()
    for entries in rows:
        console.print(*entries, sep="  ")


def _show_passages(result: "api.Audit", console: Console) -> None:
    for passage in result.passages():
        indent = "  " * passage.depth
        style = _RESULT_STYLES.get(passage.result or "", "")
        if passage.form == "heading":
            console.print()
            console.print(plain(passage.text, f"bold {style or 'green'}"))
        elif passage.form == "diff":
            for line in passage.text.split("\n"):
                console.print(lines(f"{indent}  {line}", _DIFF_STYLES.get(line[:1], "")))
        elif passage.form == "command":
            console.print(plain(f"  {passage.text}"))
        else:
            console.print(plain(indent + passage.text, style))


def _show_bundle(result: "api.Audit", console: Console) -> None:
    for advice in result.advice:
        console.print(lines(advice))
    if result.bundle:
        signed = f", signed by {result.signer}" if result.signer else ""
        console.print(plain(f"Wrote {result.bundle}{signed}."))
    if result.check_command:
        console.print(plain(f"Whoever gets it can check it with: {result.check_command}"))
