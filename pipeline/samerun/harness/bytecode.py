"""Compile every Python file in /src into /out, as if /src were the root.

The result is unchecked, hash-based bytecode (PEP 552), so it holds no time.
"""

import marshal
import os
import warnings
from importlib.util import MAGIC_NUMBER, cache_from_source, source_hash

UNCHECKED_HASH = (1).to_bytes(4, "little")


def compile_file(final_path: str) -> None:
    with open(f"/src{final_path}", "rb") as file:
        source = file.read()
    try:
        code = compile(source, final_path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return  # a template or a sample; importing it fails in the same way without bytecode
    target = f"/out{cache_from_source(final_path)}"
    os.makedirs(os.path.dirname(target), exist_ok=True)
    with open(target, "wb") as output:
        output.write(MAGIC_NUMBER + UNCHECKED_HASH + source_hash(source) + marshal.dumps(code))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    paths = [f"{folder}/{name}" for folder, _, names in os.walk("/src") for name in names]
    for path in sorted(paths):
        compile_file(path.removeprefix("/src"))
