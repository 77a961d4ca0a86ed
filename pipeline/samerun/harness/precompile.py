"""Make the pieces that `samerun_bytecode` reads. The sources are compiled, and never run.

/run/samerun/wanted.json names the pieces, and number N of them is written to /out/N. A source
gets none if its bytecode could behave in another way than a fresh compilation.
"""

import dis
import gc
import json
import marshal
import os
import sys
import sysconfig
import warnings
from pathlib import Path
from types import CodeType
from typing import Any


class Settings:
    """Stands in for pytest's settings. It fails if pytest asks for one that no piece's name has."""

    def __init__(self, way: str) -> None:
        self.getini = {"enable_assertion_pass_hook": way == "passes"}.__getitem__


def shows_order_of_a_set(code: CodeType) -> bool:
    """Whether the code has a set of constants for anything but a test with `in`.

    Python may list such a set in another order once its bytecode was saved and loaded.
    """
    if any(isinstance(each, frozenset) for each in code.co_consts):
        steps = list(dis.get_instructions(code))
        for step, following in zip(steps, steps[1:]):
            if isinstance(step.argval, frozenset) and following.opname != "CONTAINS_OP":
                return True
    return any(shows_order_of_a_set(each) for each in code.co_consts if isinstance(each, CodeType))


def make_piece(name: str) -> bytes:
    way = name.partition("/")[0]
    path = name.removeprefix(way)
    source, source_hash = Path(path).read_bytes(), None
    if way != "plain":
        from _pytest.assertion.rewrite import _rewrite_test

    # A warning is given only while compiling, and a project may treat it as an error.
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        if way == "plain":
            code = compile(source, path, "exec", dont_inherit=True)
        else:
            settings: Any = Settings(way)
            stamp, code = _rewrite_test(Path(path), settings)
            source_hash = None if isinstance(stamp, os.stat_result) else stamp
    if given or shows_order_of_a_set(code):
        return b""
    return marshal.dumps((source, source_hash, code))


def main() -> None:
    gc.set_threshold(100_000)
    sys.path.append(sysconfig.get_path("purelib"))  # the image's packages, without their .pth files
    for number, name in enumerate(json.loads(Path("/run/samerun/wanted.json").read_bytes())):
        try:
            piece = make_piece(name)
        except Exception:  # the cell then meets the same trouble, and reports it
            continue
        Path(f"/out/{number}").write_bytes(piece)


if __name__ == "__main__":
    main()
