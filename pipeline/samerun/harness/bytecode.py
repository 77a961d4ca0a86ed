"""Compile the Python files of each folder /src/N into /out/N, as if that folder were the root.

The result is unchecked, hash-based bytecode (PEP 552), so it holds no time.
"""

import gc
import marshal
import os
import sys
import warnings
from importlib.util import MAGIC_NUMBER, cache_from_source, source_hash

UNCHECKED_HASH = (1).to_bytes(4, "little")


def compile_file(tree: str, final_path: str) -> None:
    with open(f"/src/{tree}{final_path}", "rb") as file:
        source = file.read()
    try:
        code = compile(source, final_path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return  # a template or a sample; importing it fails in the same way without bytecode
    target = f"/out/{tree}{cache_from_source(final_path)}"
    os.makedirs(os.path.dirname(target), exist_ok=True)
    with open(target, "wb") as output:
        output.write(MAGIC_NUMBER + UNCHECKED_HASH + source_hash(source) + marshal.dumps(code))


def compile_tree(tree: str) -> None:
    root = f"/src/{tree}"
    for path in sorted(f"{folder}/{name}" for folder, _, names in os.walk(root) for name in names):
        compile_file(tree, path.removeprefix(root))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    gc.disable()
    for name in os.listdir("/src"):
        # marshal's output can depend on what the process has seen, so each tree gets a fresh one.
        if not os.fork():
            compile_tree(name)
            os._exit(0)
        if os.wait()[1]:
            sys.exit(1)
