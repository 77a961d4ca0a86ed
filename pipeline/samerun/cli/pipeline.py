"""The commands that lead from a plan to a bundle, and from a bundle to its rerun."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from samerun.cli.bundles import AsJson, BundlePath, Trust
from samerun.cli.options import (
    DEFAULT_PLAN,
    AllowRoutes,
    Checks,
    Jobs,
    Junit,
    Key,
    Output,
    PlanFile,
    Pythons,
    Runtime,
    Scheduler,
    Snapshots,
    consent,
    options,
    pairs,
)
from samerun.errors import SamerunError

if TYPE_CHECKING:
    from samerun.run.results import Results


def lock(
    plan: PlanFile = DEFAULT_PLAN,
    update: Annotated[bool, typer.Option("--update", help="Forget the existing pins.")] = False,
    runtime: Runtime = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Pin every package and snapshot by hash, in containers/ and snapshots/ beside the plan."""
    from samerun import api
    from samerun.cli.terminal import out, plain, print_json

    paths = [str(path) for path in api.lock(plan, update=update, options=options(runtime, jobs))]
    if as_json:
        print_json({"format": 1, "locks": paths})
    else:
        out.print(plain(f"Wrote {' and '.join(paths)}."))


def build(
    plan: PlanFile = DEFAULT_PLAN,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write OCI archives here.")
    ] = None,
    runtime: Runtime = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Build the images from the lock."""
    from samerun import api
    from samerun.cli.terminal import out, plain, print_json
    from samerun.text import some

    images = api.build(plan, output=output, options=options(runtime, jobs))
    if as_json:
        rows = [vars(image) | {"archive": image.archive and str(image.archive)} for image in images]
        print_json({"format": 1, "images": rows})
        return
    for image in images:
        out.print(
            plain(f"{image.python} {image.platform}  {image.digest}  {some(image.snapshots)}")
        )
        if image.archive:
            out.print(plain(f"  {image.archive}"))


def verify_sources(plan: PlanFile = DEFAULT_PLAN, runtime: Runtime = None) -> None:
    """Hash every snapshot afresh, and show each locked hash."""
    from samerun import api
    from samerun.cli.terminal import out, plain

    differing = []
    for report in api.verify_sources(plan, options=options(runtime, None)):
        out.print(plain(report.snapshot, "bold") + plain(f" ({', '.join(report.targets)})"))
        if not report.checks:
            out.print(plain("  a path: its files are hashed when they run"))
        for check in report.checks:
            holds = check.locked == check.observed
            mark = plain("  ok      ", "green") if holds else plain("  DIFFERS ", "bold red")
            out.print(
                mark
                + plain(
                    f"{'asserted' if check.asserted else 'observed'}  {check.observed}  "
                    f"{check.what}"
                )
            )
            if not holds:
                differing.append(
                    f"{check.what} of the snapshot {report.snapshot!r} is locked as {check.locked}."
                )
    if differing:
        raise SamerunError(
            "\n".join(differing),
            "The lock was edited or damaged. Restore it, or run `samerun lock --update`.",
        )


def run(
    pytest_arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- PYTEST ARGUMENTS]", show_default=False)
    ] = None,
    plan: PlanFile = DEFAULT_PLAN,
    python: Pythons = None,
    snapshot: Snapshots = None,
    check: Checks = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Execute every cell.")] = False,
    assume_unchanged: Annotated[
        bool,
        typer.Option(
            "--assume-unchanged", help="Also reuse an unknown result that is under 48 hours old."
        ),
    ] = False,
    allow_routes: AllowRoutes = False,
    no_expect: Annotated[
        bool, typer.Option("--no-expect", help="Let no test fail, whatever the plan declares.")
    ] = False,
    junit: Junit = None,
    runtime: Runtime = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Run the matrix. A cell whose earlier result still counts is not executed."""
    from samerun import api

    selection = api.Selection(
        python or (), snapshot or (), check or (), no_expect, pytest_arguments or ()
    )
    results = api.run(
        plan,
        selection=selection,
        reuse=api.ReusePolicy(fresh, assume_unchanged),
        consent=consent(allow_routes),
        junit=junit,
        options=options(runtime, jobs, scheduler),
    )
    _report(results, as_json)
    raise typer.Exit(results.exit_status)


def release(
    plan: PlanFile = DEFAULT_PLAN,
    key: Key = None,
    output: Output = None,
    full: Annotated[
        bool, typer.Option("--full", help="Add every package, for reruns with no network.")
    ] = False,
    allow_routes: AllowRoutes = False,
    junit: Junit = None,
    runtime: Runtime = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Execute every cell, and sign and bundle the results."""
    from samerun import api
    from samerun.cli.terminal import err, out, plain

    results = api.release(
        plan,
        key=key,
        output=output,
        full=full,
        consent=consent(allow_routes),
        junit=junit,
        options=options(runtime, jobs, scheduler),
    )
    _report(results, as_json)
    if not results.bundle:
        raise SamerunError("No bundle was written, since a cell is in error.", "Its log says why.")
    check = shlex.join(
        ["samerun", "verify", str(results.bundle), "--trust", str(results.public_key or "KEY.pub")]
    )
    (err if as_json else out).print(plain(f"Wrote {results.bundle}. To check it: {check}"))
    raise typer.Exit(results.exit_status)


def rerun(
    bundle: BundlePath,
    trust: Trust = None,
    key: Key = None,
    output: Output = None,
    git: Annotated[
        list[str] | None,
        typer.Option(metavar="SNAPSHOT=URL", help="Where to clone a git snapshot from."),
    ] = None,
    route: Annotated[
        list[str] | None, typer.Option(metavar="ROUTE=URL", help="Where a model route leads.")
    ] = None,
    route_key: Annotated[
        list[str] | None,
        typer.Option(metavar="ROUTE=VARIABLE", help="The variable that holds a route's key."),
    ] = None,
    runtime: Runtime = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Verify a bundle, run it again from its own contents, sign what happened, and compare."""
    from samerun import api
    from samerun.attest.keys import load_trusted_keys
    from samerun.cli.compare import compare_bundles
    from samerun.cli.table import show_results
    from samerun.cli.terminal import err, out, plain, print_json

    results = api.rerun(
        bundle,
        trust or [],
        key=key,
        output=output,
        repositories=pairs("--git", "SNAPSHOT=URL", git),
        routes=pairs("--route", "ROUTE=URL", route),
        route_keys=pairs("--route-key", "ROUTE=VARIABLE", route_key),
        options=options(runtime, jobs, scheduler),
    )
    assert results.bundle and results.signer
    console = err if as_json else out
    show_results(results, console)
    console.print(plain(f"Wrote {results.bundle}."))
    keys = [*load_trusted_keys(trust or []), results.signer]
    status, comparison = compare_bundles([bundle, results.bundle], keys, None, console)
    if as_json:
        print_json(results.document() | {"comparison": comparison})
    raise typer.Exit(status)


def _report(results: "Results", as_json: bool) -> None:
    from samerun.cli.table import show_results
    from samerun.cli.terminal import err, out, print_json

    show_results(results, err if as_json else out)
    if as_json:
        print_json(results.document())
