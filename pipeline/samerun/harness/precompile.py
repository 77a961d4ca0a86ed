"""Make the pieces that `samerun_bytecode` reads. The sources are compiled, and never run.

/run/samerun/wanted.json names the pieces, and number N of them is written to /out/N. A source
gets none if its bytecode could behave in another way than a fresh compilation.
"""

import ast
import gc
import json
import marshal
import os
import sys
import sysconfig
import warnings
from pathlib import Path
from typing import Any

VARIABLE = (ast.Name, ast.Call, ast.JoinedStr)


class Settings:
    """Stands in for pytest's settings. It fails if pytest asks for one that no piece's name has."""

    def __init__(self, way: str) -> None:
        self.getini = {"enable_assertion_pass_hook": way == "passes"}.__getitem__


def shows_order_of_a_set(source: bytes) -> bool:
    """Whether the source has a set of constants that is not merely compared with something.

    Python may list such a set in another order once its bytecode was saved and loaded.
    """
    nodes = list(ast.walk(ast.parse(source))) if b"{" in source else []
    comparisons = (each for each in nodes if isinstance(each, ast.Compare))
    compared = {operand for each in comparisons for operand in (each.left, *each.comparators)}
    return any(
        len(each.elts) > 1 and not any(isinstance(part, VARIABLE) for part in ast.walk(each))
        for each in nodes
        if isinstance(each, ast.Set) and each not in compared
    )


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
    if given or shows_order_of_a_set(source):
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
