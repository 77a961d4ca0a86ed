"""Tell GitHub Actions of a run's failures, so that it shows each beside the line that failed."""

import os
import re
from pathlib import Path

from samerun import api
from samerun.cli.tracebacks import Failure, unexpected_failures
from samerun.core.text import printable, short_list
from samerun.reporting.cell_text import without_commands

_MOST = 10  # GitHub shows no more errors for one step
_LONGEST_MESSAGE = 2000
_FRAME = re.compile(r'^(?:E +File ")?([^\s:"]+)(?::|", line )(\d+)\b', re.MULTILINE)


def annotations(results: "api.Results", plan_folder: Path | None) -> list[str]:
    """The workflow commands to print. There are none unless this is GitHub Actions.

    `plan_folder` is None if the failures are not about the files in this checkout.
    """
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return []
    failures, commands = unexpected_failures(results), []
    for each in failures[:_MOST]:
        place = _place(each, plan_folder) if plan_folder else {}
        title = f"{each.test} in {short_list(map(str, each.cells), 3)}"
        commands.append(_command(each.traceback[-_LONGEST_MESSAGE:], title=title, **place))
    explained = {cell for each in failures for cell in each.cells}
    for result in results.cells:
        if result.status != "as-expected" and result.cell not in explained:
            surprises = short_list(
                f"{test} {how}" for test, how in result.judgement.surprises.items()
            )
            message = result.record.error or result.judgement.misattributed or surprises
            commands.append(_command(message[:_LONGEST_MESSAGE], title=str(result.cell)))
    return commands[:_MOST]


def _place(failure: Failure, plan_folder: Path) -> dict[str, str]:
    """The traceback's innermost line that is in a file of the checkout, if there is one."""
    checkout = Path(os.environ.get("GITHUB_WORKSPACE", "")).resolve()

    for name, line in reversed(_FRAME.findall(failure.traceback)):
        file = Path(os.path.abspath(plan_folder.resolve() / name))
        if file.is_relative_to(checkout) and os.path.isfile(file):
            return {"file": str(file.relative_to(checkout)), "line": line}
    return {}


def _command(message: str, **properties: str) -> str:
    def escaped(text: str, special: str) -> str:
        safe = without_commands(printable(text, keep="\n\t"))
        return re.sub(f"[%\n{special}]", lambda found: f"%{ord(found[0]):02X}", safe)

    listed = ",".join(f"{key}={escaped(value, ':,')}" for key, value in properties.items())
    return f"::error {listed}::{escaped(message, '')}"
