"""The command `samerun verify-sources`."""

from samerun import api
from samerun.cli import shared
from samerun.cli.container_options import RuntimeOption, api_options
from samerun.cli.terminal import out, plain
from samerun.errors import SamerunError


def verify_sources(
    plan: shared.PlanFile = api.DEFAULT_PLAN,
    allow_downloads: shared.AllowDownloads = False,
    allow_git: shared.AllowGit = None,
    allow_path: shared.AllowPath = None,
    runtime: RuntimeOption = None,
) -> None:
    """Check every snapshot against its locked hashes.

    A hash is shown as "asserted" if the plan states it, and as "observed" if only the lock does.
    """
    consent = shared.consent(False, allow_downloads, allow_git, allow_path)
    differing = []
    for report in api.verify_sources(plan, consent=consent, options=api_options(runtime)):
        out.print(plain(report.snapshot, "bold") + plain(f" ({', '.join(report.targets)})"))
        if not report.checks:
            out.print(plain("  a path: its files are hashed when they run"))
        for check in report.checks:
            mark = plain("  ok      ", "green") if check.holds else plain("  DIFFERS ", "bold red")
            kind = "asserted" if check.asserted else "observed"
            out.print(mark + plain(f"{kind}  {check.observed}  {check.what}"))
            if not check.holds:
                differing.append(
                    f"{check.what} of the snapshot {report.snapshot!r} is locked as {check.locked}."
                )
    if differing:
        raise SamerunError(
            "\n".join(differing),
            "The lock was edited or damaged. Restore it, or run `samerun lock --update`.",
        )
