"""Run failover.toml against the scripted provider, today and tomorrow, and say what it shows."""

import argparse
import shutil
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from os import environ
from pathlib import Path

from failover.provider import Logged, serving
from samerun import api
from samerun.core.formats import bundle_paths
from samerun.core.formats.routes import Request
from samerun.errors import Exit, SamerunError
from samerun.reporting.descriptions import describe_account, describe_request
from samerun.run.results import CellResult
from samerun.runtime.protocol import RuntimeName

PLANNED_PORT = 8741
_ROOT = Path(__file__).parents[2]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m failover", description=__doc__)
    parser.add_argument("--serve", action="store_true", help="only run the provider, until Ctrl-C")
    parser.add_argument(
        "--runtime",
        type=RuntimeName,
        choices=list(RuntimeName),
        default=environ.get("SAMERUN_RUNTIME") or None,
    )
    arguments = parser.parse_args()
    try:
        if arguments.serve:
            with serving(PLANNED_PORT), suppress(KeyboardInterrupt):
                print("Now run: samerun run --plan failover.toml", flush=True)
                threading.Event().wait()
            return Exit.OK
        with serving(0) as provider, tempfile.TemporaryDirectory() as folder:
            plan = _copy_of_plan(Path(folder), provider.server_port)
            _tell(plan, provider.log, api.Options(runtime=arguments.runtime))
    except (SamerunError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_status if isinstance(error, SamerunError) else Exit.FAILED
    return Exit.OK


def _copy_of_plan(folder: Path, port: int) -> Path:
    """A new folder has no yesterday, and a free port disturbs nobody."""
    shutil.copytree(Path(__file__).parent, folder / "diagnostics" / "failover")
    for lock in (bundle_paths.image_lock("failover"), bundle_paths.snapshot_lock("failover")):
        (folder / lock).parent.mkdir()
        shutil.copy(_ROOT / lock, folder / lock)
    text = (_ROOT / "failover.toml").read_text("utf-8")
    (plan := folder / "failover.toml").write_text(text.replace(f":{PLANNED_PORT}/", f":{port}/"))
    return plan


def _tell(plan: Path, log: list[Logged], options: api.Options) -> None:
    def run(hours_on: int, *checks: str, assume: bool = False) -> dict[str, CellResult]:
        policy = api.ReusePolicy(
            assume_unchanged=assume, clock=lambda: datetime.now(UTC) + timedelta(hours=hours_on)
        )
        log.clear()
        results = api.run(
            plan,
            selection=api.Selection(checks=checks),
            reuse=policy,
            consent=api.Consent(allow_all=True),
            options=options,
        )
        for each in results.cells:
            if each.status != "as-expected":
                sys.stderr.buffer.write((results.folders[each.cell] / "log.txt").read_bytes())
            _hold(f"the status of {each.cell}", each.record.error or each.status, "as-expected")
        sent = [r.id for each in results.cells if not each.reused for r in _requests(each)]
        _hold("the provider's log", sorted(each.id for each in log), sorted(sent))
        return {each.cell.check: each for each in results.cells}

    _tell_today(run(0)["outage"], log)
    print("\nThe next day, with the same plan, commit and model names:")
    tomorrow = run(24)
    for check, answer in {"steady": "reusable", "outage": "refused", "unpinned": "unknown"}.items():
        _tell_decision(tomorrow[check], answer, "exact" if check == "steady" else None)
    print("\nWith --assume-unchanged, a day after that result:")
    _tell_decision(run(24, "unpinned", assume=True)["unpinned"], "unknown", "assumed-not-verified")


def _tell_today(outage: CellResult, log: Sequence[Logged]) -> None:
    assert outage.attributed
    requests, logged = _requests(outage), {each.id: each for each in log}
    print("Today the evaluation passes. The gateway recorded, and the provider logged:")
    for number, each in enumerate(requests, 1):
        print(f"  {number}. {describe_request(each)}")
        _hold(f"request {number}", (each.id, each.model, each.status), logged[each.id])
    _hold(
        "the record",
        [(each.role, each.model, each.outcome) for each in requests],
        [
            ("entry", "model-a", "completed"),
            ("main", "model-a", "failed"),
            ("main", "model-b", "completed"),
            ("child", "model-c", "completed"),
        ],
    )
    for role, account in outage.attributed.roles.items():
        print(f"  {role}: {describe_account(account)}")
    print('\nIts label is not "A": request 2 failed, and B wrote the main answer in request 3.')
    print('Nor is it "B": the plan names A, and what B was asked came from A in request 1.')
    print(f"Attribution {outage.attributed.attribution}: {'; '.join(outage.attributed.reasons)}.")


def _tell_decision(result: CellResult, answer: str, reuse: str | None) -> None:
    decision = result.decision
    _hold(
        f"the decision on {result.cell}",
        decision and (decision.answer, decision.reuse),
        (answer, reuse),
    )
    assert decision
    action = f"reused, {decision.reuse}" if decision.reuse else "executed again"
    why = "; ".join(decision.reasons) or "every condition is known and equal"
    print(f"  {result.cell.check:9}{decision.answer:9}{action}: {why}")


def _requests(result: CellResult) -> list[Request]:
    return result.record.traffic.requests if result.record.traffic else []


def _hold(what: str, found: object, due: object) -> None:
    if found != due:
        raise SamerunError(f"{what} is {found}, not {due}.", "The diagnostic does not hold.")


if __name__ == "__main__":
    sys.exit(main())
