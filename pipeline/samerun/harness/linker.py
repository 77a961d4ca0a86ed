"""GCC runs this in place of `ld` if the wheel will be repaired: it links libstdc++ statically.

A new GCC's libstdc++ has symbols that old systems lack. The static copy's symbols are hidden, so
that it does not mix with another copy in the same process.
"""

import glob
import mmap
import os
import re
import shlex
import shutil
import subprocess
import sys

CXX_LIBRARY = "-lstdc++"
STATIC = "/run/samerun/linker/libstdc++.a"


def expanded(arguments: list[str]) -> list[str]:
    """The arguments, with each `@FILE` replaced by those in the file."""
    words = []
    for argument in arguments:
        if argument.startswith("@") and os.path.isfile(argument[1:]):
            with open(argument[1:], errors="surrogateescape") as file:
                words += shlex.split(file.read())
        else:
            words.append(argument)
    return words


def links_other_cxx(words: list[str]) -> bool:
    """Whether one of the shared libraries needs the shared libstdc++, and so must share objects."""
    folders = [word[2:] for word in words if word.startswith("-L")]
    for before, word in zip(["", *words], words):
        paths = [word] if ".so" in word and before not in ("-o", "-plugin") else []
        if word.startswith("-l") and word != CXX_LIBRARY:
            name = word[3:] if word.startswith("-l:") else f"lib{word[2:]}.so"
            paths = [f"{folder}/{name}" for folder in folders]
        for path in paths:
            if os.path.isfile(path) and os.path.getsize(path) and needs_shared_cxx(path):
                return True
    return False


def needs_shared_cxx(path: str) -> bool:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return content[:4] == b"\x7fELF" and content.find(b"\0libstdc++.so.6\0") >= 0


def static_library(words: list[str]) -> str:
    """A copy of libstdc++.a without its debugging information, which would add 8 MB."""
    if not os.path.exists(STATIC):
        paths = [f"{word[2:]}/libstdc++.a" for word in words if word.startswith("-L")]
        if not (original := next(filter(os.path.isfile, paths), None)):
            return CXX_LIBRARY
        strip, own = glob.glob("/usr/bin/*-conda-linux-gnu-strip")[0], f"{STATIC}.{os.getpid()}"
        subprocess.run([strip, "--strip-debug", "-o", own, original], check=True)
        os.replace(own, STATIC)  # another link may be running
    return STATIC


def chosen_linker() -> str:
    """The linker that GCC would have run. It passes on its options and its search path."""
    kinds = re.findall(r"'-fuse-ld=(\w+)'", os.environ.get("COLLECT_GCC_OPTIONS", ""))
    folders = f"{os.environ['COMPILER_PATH']}:{os.environ['PATH']}"
    for name in (*(f"ld.{kind}" for kind in kinds[-1:]), "ld"):
        if found := shutil.which(name, path=folders):
            return found
    return glob.glob("/usr/bin/*-conda-linux-gnu-ld")[0]


def main(arguments: list[str]) -> None:
    words = expanded(arguments)
    if CXX_LIBRARY in words and not links_other_cxx(words):
        static = static_library(words)
        arguments = [static if word == CXX_LIBRARY else word for word in words]
        arguments.append("--exclude-libs=libstdc++.a")
    linker = chosen_linker()
    os.execv(linker, [linker, *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
