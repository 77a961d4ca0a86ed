"""Tell from a traceback whether a check has only asked for something that a release lacks."""

import re
from collections.abc import Collection
from typing import NamedTuple

_FRAME = re.compile(
    r'^(?:  File "(?P<file>.*)", line \d+, in |(?P<short>[^\s:][^:\n]*):\d+: in )(?P<function>.*)'
    r"(?:\n    (?P<source>.*))?",
    re.MULTILINE,
)
_EXCEPTION = re.compile(r"^(?:E +)?([A-Za-z_][\w.]*(?::.*)?)$", re.MULTILINE)
_NEXT_IN_CHAIN = re.compile(r"^(?:During handling of|The above exception was) .*:$", re.MULTILINE)
_CAPTURED = "\n--- Captured "
_LACKING = re.compile(
    r"(ImportError|ModuleNotFoundError|NotImplementedError)\b"
    # A call that returned None has gone wrong, and lacks nothing.
    r"|AttributeError\b(?!: 'NoneType' object)"
    r"|TypeError: .*(unexpected keyword|invalid keyword|multiple values for|positional-only"
    r"|\(\) (takes|missing) .*argument|expected (at \w+ )?\d+ arguments?)"
)
_IMPORT_MACHINERY = re.compile(r"<frozen importlib|.*/importlib/__init__\.py$")
_PASSES_ARGUMENTS_ON = re.compile(r"[(,] *\*\*?\w")
_LOOKUPS = ("__getattr__", "__getattribute__")


class _Frame(NamedTuple):
    file: str
    function: str
    source: str


def lacks_api(traceback: str, own_files: Collection[str]) -> bool:
    """Whether the check's own code asked for a module, name or argument that is not there.

    `traceback` is Python's, or pytest's short one. The same exception from a library's own work is
    a bug of that library.
    """
    last = _NEXT_IN_CHAIN.split(traceback.partition(_CAPTURED)[0])[-1]
    found = list(_FRAME.finditer(last))
    exception = _EXCEPTION.search(last, found[-1].end()) if found else None
    if not (exception and _LACKING.match(exception[1])):
        return False
    frames = [_Frame(f["file"] or f["short"], f["function"], f["source"] or "") for f in found]
    called: list[_Frame] = []
    for frame in reversed(frames):
        # `python -c` calls its program "<string>".
        if frame.file in own_files or (frame is frames[0] and frame.file == "<string>"):
            return _only_refuses(called)
        if not _IMPORT_MACHINERY.match(frame.file):
            called.insert(0, frame)
    return False


def _only_refuses(called: list[_Frame]) -> bool:
    """Whether the library's frames did no more than to pass the request on, and to turn it down."""
    working = []
    for frame in called:
        if frame.function not in _LOOKUPS and not _PASSES_ARGUMENTS_ON.search(frame.source):
            working.append(frame)
    if not working:
        return True
    first = working[0]
    return len(working) == 1 and first.function != "<module>" and first.source.startswith("raise ")
