"""Notes what the Python processes of a `command` do: their test runs, and what ended them.

A `.pth` file calls `start` in each process. Like the observer, this imports nothing until it must.
"""

import atexit
import os
import sys

from samerun_observer import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

NOTES = "/run/command"
CHILDREN = "/run/children.jsonl"
LONGEST_MESSAGE = 16_000


def chain() -> list[int]:
    """This process, its parent, and so on up to the command."""
    processes = [os.getpid()]
    while True:
        with open(f"/proc/{processes[-1]}/stat", "rb") as file:
            parent = int(file.read().rpartition(b")")[2].split()[1])
        if parent <= 1:
            return processes
        processes.append(parent)


def is_within_run(processes: list[int]) -> bool:
    return any(os.path.exists(f"{NOTES}/running-{process}") for process in processes)


class Run:
    """One run of a test runner. What its tests start in turn belongs to them, and is not noted."""

    def __init__(self) -> None:
        import time

        self.report = f"{NOTES}/{time.monotonic_ns():020}-{os.getpid()}.run"
        self.mark = f"{NOTES}/running-{os.getpid()}"
        os.mkdir(self.mark)

    @classmethod
    def begin(cls) -> "Run | None":
        try:
            return None if is_within_run(chain()) else cls()
        except Exception:  # a test has replaced the file system, so this is within its run
            return None

    def end(self) -> None:
        if self.mark == f"{NOTES}/running-{os.getpid()}":  # not in a copy that a test forked
            os.rmdir(self.mark)


def message_of(error: BaseException, depth: int = 0) -> str:
    """The exception's own words, with those of its causes and members, and no quoted source."""
    import traceback

    lines = traceback.format_exception_only(type(error), error)
    if isinstance(error, SyntaxError):
        lines = [line for line in lines if not line.startswith(" ")]
    elif type(error) is AssertionError and not error.args and error.__traceback__:
        # Only its own line tells one bare `assert` from another.
        line = traceback.extract_tb(error.__traceback__)[-1].line or ""
        lines = [f"AssertionError: {line}" if line.startswith("assert") else "AssertionError"]
    text = "".join(lines).rstrip("\n")
    is_group = any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__)
    for inner in [*(getattr(error, "exceptions", ()) if is_group else ()), error.__cause__]:
        if inner is not None and depth < 10:
            text += f"\n| {message_of(inner, depth + 1)}"
    return readable(text[:LONGEST_MESSAGE])


def traceback_of(error: BaseException) -> str:
    import traceback

    lines = traceback.format_exception(type(error), error, error.__traceback__)
    return readable("".join(lines).rstrip()[-LONGEST_MESSAGE:])


def readable(text: str) -> str:
    return text.encode("utf-8", "backslashreplace").decode()


def append(path: str, event: dict[str, object]) -> None:
    from json import dumps

    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.write(descriptor, dumps(event).encode() + b"\n")
    os.close(descriptor)


def fatal_exception() -> "BaseException | None":
    """Python keeps the exception that ended it in `last_value`, whatever `excepthook` it had."""
    error, frames = getattr(sys, "last_value", None), getattr(sys, "last_traceback", None)
    # pytest and debuggers keep exceptions there too, which were caught further in.
    return None if frames and frames.tb_frame.f_back else error


def note_exception_in_test(test: str) -> None:
    """Note what ended this process, which a test of pytest has started."""
    try:
        if (error := fatal_exception()) is not None:
            append(CHILDREN, {"test": readable(test), "traceback": traceback_of(error)})
    except Exception:  # the program may have broken anything
        pass


def note_exception() -> None:
    if (error := fatal_exception()) is None:
        return
    try:
        processes = chain()
        if not is_within_run(processes[1:]):
            event = {
                "chain": processes,
                "type": f"{type(error).__module__}.{type(error).__qualname__}",
                "message": message_of(error),
                "traceback": traceback_of(error),
            }
            append(f"{NOTES}/exceptions.jsonl", event)  # type: ignore[arg-type]
    except Exception:  # the program may have broken anything. The host then reads its log
        pass


def report_pytest(module: "Any", declared: str) -> None:
    """Give each run of pytest the arguments with which a `pytest` check starts it."""
    usual = module._prepareconfig

    def prepare(args: "Any" = None, *more: "Any", **options: "Any") -> "Any":
        if not (run := Run.begin()):
            return usual(args, *more, **options)
        args = sys.argv[1:] if args is None else args
        args = [os.fspath(args)] if isinstance(args, os.PathLike) else args
        ours = ["-p", "samerun_pytest", f"--samerun-report={run.report}"]
        ours += [f"--samerun-declared={declared}", "--samerun-in-command"]
        try:
            config = usual(ours + args if isinstance(args, list) else args, *more, **options)
        except BaseException:
            run.end()
            raise
        config.add_cleanup(run.end)
        return config

    module._prepareconfig = prepare


def report_unittest(module: "Any", declared: str) -> None:
    """Report each run of `TextTestRunner`, which `unittest.main` and Django use."""
    usual = module.TextTestRunner.run

    def run(self: "Any", test: "Any") -> "Any":
        if not (begun := Run.begin()):
            return usual(self, test)
        from samerun_unittest import run_reported

        try:
            return run_reported(usual, self, test, begun.report, bool(declared))
        finally:
            begun.end()

    module.TextTestRunner.run = run


def start(declared: str) -> None:
    """`declared` is "1" if the plan declares a failure."""
    if os.environ.get("SAMERUN_REPORT") == "0" or not os.path.isdir(NOTES):
        return
    if after_import("_pytest.config", lambda module: report_pytest(module, declared)):
        after_import("unittest.runner", lambda module: report_unittest(module, declared))
        atexit.register(note_exception)
