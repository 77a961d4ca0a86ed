"""Keep what a build compiled, for the next build.

This runs in place of GCC and rustc. It names each compilation by the contents of all that goes into
it, and copies the result of an earlier one of that name. No file time counts. Everything else,
such as configuring, Rust's build scripts and packing the wheel, runs as in a build from nothing.

ccache and sccache do the like, but are not in the images that users have locked. cargo's own
freshness trusts times, and misses a file that a build script or a macro reads without saying so.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import subprocess
import sys
from contextlib import suppress

SETTINGS = "/run/samerun/build.json"
WRAPPERS = "/run/samerun/compilers"
EARLIER = "/run/samerun/earlier"  # the results that the host lends, as KEY/VARIANT
COMPILED = "/run/samerun/compiled"  # for the host: new results, and an empty file for each used one
SCRATCH = "/run/samerun/compiling"

_READ_ONLY = ("/usr/", "/opt/")  # the image, whose digest the host keeps the results under
_COMPILER = re.compile(r"(\w+-conda-linux-gnu-)?(gcc|g\+\+|cc|c\+\+)|rustc")
# Python is started only for what may be a compilation, and not for the probes of configuration.
_WRAPPER = """\
#!/bin/sh
case "$PWD $* " in
*CMakeScratch* | *CMakeTmp* | */CompilerId* | *meson-private* | */output.obj* | *" conftest."*) ;;
*" -c "* | *" -flto"* | *" --emit=dep-info"*)
    exec /usr/bin/python3 -IS -c '{start}' {real} "$@" ;;
esac
exec {real} "$@"
"""
_START = 'import sys; sys.path.append("/run/samerun"); import samerun_compiler as c; c.main()'

_C_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C")
# Options with which GCC reads or writes files that the preprocessor does not show.
_C_NOT_KEPT = re.compile(
    r"@|-$|-(E|S|M|MM|P|v)$|--?(coverage|save-temps|specs|sysroot|param=.*file)|-Wa,(?!--noexec)"
    r"|-Wp,(?!-[DU][^,]*$)|-X|-aux-info|-dump|-gsplit-dwarf|-wrapper|-time|-m(arch|tune|cpu)=native"
    r"|-f(profile|auto-profile|branch-prob|test-coverage|dump|plugin|module|deps|stack-usage"
    r"|callgraph|opt-info|save-opt|syntax-only|diagnostics-(format|add|set)|preprocessed)"
)
# The same for the linker: scripts, maps, plugins and further places to search.
_LINK_NOT_KEPT = re.compile(
    r"-T|-l:|-Wl(,.*)?,(@|[^-][^,]*\.(a|o|ld)\b|-[TLRYclM]"
    r"|--?(Map|plugin|out-|just-|library|script|default-script|dependency-file,))"
)
# It marks that an object holds code which we have not seen, and for which a link may read files.
_UNKNOWN_CODE = f"{SCRATCH}/unknown-code"
_DEPENDENCY_FILE = "-Wl,--dependency-file="
_C_VARIABLES = ("LANG", "LC_", "GCC_", "COMPILER_PATH", "PATH", "PWD")
_READ_BY_ASSEMBLER = re.compile(rb'\.(?i:incbin|include(\s|\\t)*\\?")')
_LINE_MARKER = re.compile(rb'\n# \d+ "(.*)"')
# They differ between two runs of the same command, and no compiler's output depends on them.
_PASSING_VARIABLES = ("CARGO_MAKEFLAGS", "MAKEFLAGS", "MFLAGS", "OLDPWD", "SHLVL", "_")
_REMEMBERED_BYTES = 2**18  # from this size on, a file is hashed only once in a build

Digests = dict[str, str]  # by path


def wrap_compilers() -> None:
    """Put a wrapper for each of the image's compilers first on the PATH."""
    os.mkdir(WRAPPERS)
    os.mkdir(SCRATCH)
    for name in filter(_COMPILER.fullmatch, os.listdir("/usr/bin")):
        real = f"/usr/bin/{name}"
        is_hidden = os.path.exists(f"/venv/bin/{name}") or os.path.exists(f"/usr/local/bin/{name}")
        if not is_hidden and "clang" not in os.path.realpath(real):
            with open(f"{WRAPPERS}/{name}", "w") as wrapper:
                wrapper.write(_WRAPPER.format(start=_START, real=real))
            os.chmod(wrapper.name, 0o755)
    os.environ["PATH"] = f"{WRAPPERS}:{os.environ['PATH']}"


def is_named_in_wheel() -> bool:
    """Whether the wheel records a wrapper's path, and so differs from one built without them."""
    import glob
    import zipfile

    for wheel in glob.glob("/out/*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            if any(WRAPPERS.encode() in archive.read(member) for member in archive.infolist()):
                return True
    return False


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def file_digest(path: str) -> str:
    """The hash of the file's contents, or "" if it is no file."""
    if not os.path.isfile(path):
        return ""
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        if status.st_size < _REMEMBERED_BYTES:
            return hashlib.sha256(file.read()).hexdigest()
        note = f"{SCRATCH}/{status.st_dev}-{status.st_ino}-{status.st_size}-{status.st_ctime_ns}"
        with suppress(FileNotFoundError):
            return os.readlink(note)
        digest = hashlib.sha256()
        while chunk := file.read(2**20):
            digest.update(chunk)
    with suppress(FileExistsError):
        os.symlink(digest.hexdigest(), note)
    return digest.hexdigest()


def digests_of(paths: set[str]) -> Digests:
    """The hashes of those of the files that are not the image's."""
    found = {}
    for path in paths:
        if not os.path.abspath(path).startswith(_READ_ONLY):
            found[path] = file_digest(path)
    return found


def named_files(arguments: list[str]) -> set[str]:
    """The files that the arguments name, alone or as in `-Wl,--version-script=FILE`."""
    return set(filter(os.path.isfile, re.split(r"[\0=,]", "\0".join(arguments))))


def values_of(option: str, arguments: list[str]) -> list[str]:
    return [value for before, value in zip(arguments, arguments[1:]) if before == option]


def folders_of(option: str, arguments: list[str]) -> list[str]:
    """The values of an option that may be written as `-L lib` or as `-Llib`."""
    joined = [word[2:] for word in arguments if word.startswith(option) and word != option]
    return values_of(option, arguments) + joined


def restore(key: str) -> bool:
    """Repeat the files and messages of an earlier compilation, if its further inputs still hold."""
    folder = f"{EARLIER}/{key}"
    for variant in os.listdir(folder) if os.path.isdir(folder) else ():
        with open(f"{folder}/{variant}", "rb") as result:
            about = json.loads(result.readline())
            if any(file_digest(path) != digest for path, digest in about["inputs"].items()):
                continue
            for path, size, mode in about["outputs"]:
                with suppress(FileNotFoundError):
                    os.unlink(path)
                with open(os.open(path, os.O_WRONLY | os.O_CREAT, mode), "wb") as output:
                    output.write(result.read(size))
            sys.stderr.buffer.write(result.read())
        os.makedirs(f"{COMPILED}/{key}", exist_ok=True)
        os.close(os.open(f"{COMPILED}/{key}/{variant}", os.O_WRONLY | os.O_CREAT, 0o644))
        return True
    return False


def keep(key: str, inputs: Digests, outputs: list[str], messages: bytes) -> None:
    """Store a result: a line of JSON, the contents of the outputs, and the compiler's messages."""
    listed = [[path, os.path.getsize(path), os.stat(path).st_mode & 0o777] for path in outputs]
    with open(f"{SCRATCH}/result-{os.getpid()}", "wb") as result:
        result.write(json.dumps({"inputs": inputs, "outputs": listed}).encode() + b"\n")
        for path in outputs:
            with open(path, "rb") as output:
                result.write(output.read())
        result.write(messages)
    os.makedirs(f"{COMPILED}/{key}", exist_ok=True)
    os.replace(result.name, f"{COMPILED}/{key}/{digest_of(inputs)}")


def compile_or_exit(command: list[str]) -> bytes:
    """Run the compiler, and return its messages. cargo acts on them as they come."""
    # The descriptors stay open for the job server of make and cargo.
    compiler = subprocess.Popen(command, stderr=subprocess.PIPE, close_fds=False)
    messages = []
    for line in compiler.stderr or ():
        messages.append(line)
        sys.stderr.buffer.write(line)
        sys.stderr.buffer.flush()
    if status := compiler.wait():
        sys.exit(status if status > 0 else 128 - status)
    return b"".join(messages)


def preprocessed(command: list[str]) -> bytes:
    """The source with its headers, as the compilation will find them. Empty after an error."""
    kept, words = [], iter(command)
    for word in words:
        if word in ("-o", "-MF", "-MT", "-MQ"):
            next(words, None)
        elif word not in ("-c", "-MD", "-MMD", "-MP"):
            kept.append(word)
    done = subprocess.run([*kept, "-E", "-fpch-preprocess"], capture_output=True)
    return b"" if done.returncode else done.stdout


def compile_c(command: list[str]) -> bool:
    """Compile one C or C++ file. Returns False, and does nothing, if the result cannot be kept."""
    arguments = command[1:]
    objects, lists = values_of("-o", arguments), values_of("-MF", arguments)
    sources = [word for word in arguments if word.endswith(_C_SOURCES)]
    writes_list = "-MD" in arguments or "-MMD" in arguments
    if len(sources) != 1 or len(objects) != 1 or len(lists) != writes_list:
        return False
    text = preprocessed(command)
    paths = {os.fsdecode(path) for path in set(_LINE_MARKER.findall(text))}
    if not paths or "\\" in "".join(paths):
        return False
    if _READ_BY_ASSEMBLER.search(text) or b"#pragma GCC pch_preprocess" in text:
        return False
    # The files count too: the preprocessor drops spaces, and debugging information has columns.
    outputs = objects + lists
    inputs = digests_of(paths | named_files(arguments) - set(outputs))
    restore_or_run_gcc(command, [hashlib.sha256(text).hexdigest(), inputs], outputs)
    return True


def link_c(command: list[str]) -> bool:
    """Link with `-flto`, which does most of the compiling. Returns False like `compile_c`."""
    arguments = command[1:]
    outputs = values_of("-o", arguments)
    if len(outputs) != 1 or os.path.exists(_UNKNOWN_CODE):
        return False
    if any(map(_LINK_NOT_KEPT.match, arguments)):
        return False
    outputs += [word.partition("=")[2] for word in arguments if word.startswith(_DEPENDENCY_FILE)]
    linked = set(filter(os.path.isfile, arguments))
    folders = folders_of("-L", arguments) + os.environ.get("LIBRARY_PATH", "").split(":")
    for folder in filter(os.path.isdir, folders):
        names = [name for name in os.listdir(folder) if name.endswith((".a", ".so"))]
        linked |= {f"{folder}/{name}" for name in names}
    inputs = digests_of((linked | named_files(arguments)) - set(outputs))
    if not all(map(is_self_contained, linked & inputs.keys())):
        return False
    restore_or_run_gcc(command, inputs, outputs)
    return True


def is_self_contained(path: str) -> bool:
    """Whether it is an object or a library, and no source, script or thin archive."""
    with suppress(OSError), open(path, "rb") as file:
        return file.read(8).startswith((b"\x7fELF", b"!<arch>\n"))
    return False


def restore_or_run_gcc(command: list[str], inputs: object, outputs: list[str]) -> None:
    variables = {name: value for name, value in os.environ.items() if name.startswith(_C_VARIABLES)}
    key = digest_of(command, os.getcwd(), variables, inputs)
    if not restore(key):
        messages = compile_or_exit(command)
        if all(map(os.path.isfile, outputs)):
            keep(key, {}, outputs, messages)


def run_gcc(command: list[str]) -> bool:
    """Compile or link. Returns False, and does nothing, if the result cannot be kept."""
    arguments = command[1:]
    if any(map(_C_NOT_KEPT.match, arguments)) or "DEPENDENCIES_OUTPUT" in os.environ:
        return False
    if not all(folder.startswith(_READ_ONLY) for folder in folders_of("-B", arguments)):
        return False  # it may have an assembler or a linker of the project's
    return compile_c(command) if "-c" in arguments else link_c(command)


def crates_used(stem: str, arguments: list[str]) -> set[str]:
    """The compiled crates that this one uses, directly or not. It notes its own for later ones."""
    ahead = [value.partition("=")[2] for value in values_of("--extern", arguments) if "=" in value]
    with open(f"{SCRATCH}/lib{stem}", "w") as note:
        json.dump(ahead, note)
    found = set()
    while ahead:
        if (path := ahead.pop()) in found:
            continue
        found.add(path)
        name, ending = os.path.splitext(os.path.basename(path))
        if ending in (".rlib", ".rmeta") and os.path.exists(f"{SCRATCH}/{name}"):
            with open(f"{SCRATCH}/{name}") as note:
                for used in json.load(note):  # linking needs its code, and not just its metadata
                    ahead.append(re.sub(r"\.(rlib|rmeta)$", ending, used))
    return found


def made_by_build_script() -> set[str]:
    """The files in the crate's OUT_DIR, but for autocfg's probes, which have random names."""
    found = set()
    for folder, _, names in os.walk(os.environ.get("OUT_DIR", "")):
        found |= {f"{folder}/{name}" for name in names if not name.startswith("autocfg_")}
    return found


def native_libraries(arguments: list[str]) -> set[str]:
    """The files in the folders that are searched for libraries other than crates."""
    found = set()
    for value in folders_of("-L", arguments):
        folder = value.rpartition("=")[2]
        if not value.startswith("dependency=") and os.path.isdir(folder):
            found |= {f"{folder}/{name}" for name in os.listdir(folder)}
    return found


def declared_sources(listing: str) -> set[str]:
    """The files that rustc says it read. It gives each a rule of its own, as `src/lib.rs:`."""
    with open(listing, errors="surrogateescape") as file:
        rules = [line for line in file.read().split("\n") if line.endswith(":") and line[0] != "#"]
    return {rule[:-1].replace("\\ ", " ") for rule in rules}


def files_for_macros() -> dict[str, int]:
    """The change time of each file in /src and /tmp, but for those of Git, cargo and GCC."""
    found = {}
    for top in ("/src", "/tmp", os.environ.get("OUT_DIR", "")):
        for folder, subfolders, names in os.walk(top):
            if folder == "/src/.git" or ".cargo-lock" in names or ".cargo-build-lock" in names:
                subfolders.clear()
                continue
            for name in names:
                if not (path := f"{folder}/{name}").startswith(("/tmp/cc", "/tmp/rustc")):
                    with suppress(FileNotFoundError):
                        found[path] = os.lstat(path).st_ctime_ns
    return found


def compile_with_macros(command: list[str], is_own: bool) -> tuple[bytes, set[str] | None]:
    """Returns the messages, and the files that were read. Those are None if any was written.

    A watch cannot tell this rustc from another beside it. So Rust files count only if `is_own`.
    """
    from samerun_reads import FileWatch

    before = files_for_macros()
    watched = []
    for path in before:
        if (is_own or not path.endswith(".rs")) and not os.path.islink(path):
            watched.append(path)
    watch = FileWatch(watched)
    messages = compile_or_exit(command)
    read = set(watched) - watch.unread()
    return messages, read if files_for_macros() == before else None


def compile_rust(command: list[str]) -> bool:
    """Compile one crate for cargo. Returns False, and does nothing, if it is some other call."""
    arguments = command[1:]
    names, folders = values_of("--crate-name", arguments), values_of("--out-dir", arguments)
    if len(names) != 1 or len(folders) != 1 or "--error-format=json" not in arguments:
        return False
    options = dict(value.partition("=")[::2] for value in values_of("-C", arguments))
    stem = names[0] + options.get("extra-filename", "")
    given = crates_used(stem, arguments) | native_libraries(arguments) | named_files(arguments)
    if any(word.startswith("@") or word.endswith("target-cpu=native") for word in arguments):
        return False
    # Macros and the linker may read files of which rustc does not know.
    reads_more = any(path.endswith(".so") for path in given) or "link-arg" in " ".join(arguments)
    variables = {name: os.environ[name] for name in os.environ if name not in _PASSING_VARIABLES}
    if reads_more:
        given |= made_by_build_script()
        given |= set(filter(os.path.isabs, named_files(list(variables.values()))))
    listed = []
    if is_own := "--cap-lints" not in arguments:
        given.add(SETTINGS)  # it lists the project's files, and has Git's facts
        if reads_more:  # a macro may list generated ones too
            listed = sorted(p for p in files_for_macros() if not re.match(r"/tmp/|.*/autocfg_", p))
    key = digest_of(command, os.getcwd(), variables, digests_of(given), listed)
    if restore(key):
        return True
    if reads_more:
        messages, read = compile_with_macros(command, is_own)
    else:
        messages, read = compile_or_exit(command), set()
    own = re.compile(rf"(lib)?{re.escape(stem)}(\..*)?")
    outputs = [f"{folders[0]}/{name}" for name in os.listdir(folders[0]) if own.fullmatch(name)]
    listing = f"{folders[0]}/{stem}.d"
    if read is not None and listing in outputs and all(map(os.path.isfile, outputs)):
        keep(key, digests_of(read | declared_sources(listing)), outputs, messages)
    return True


def main() -> None:
    command = sys.argv[1:]
    compile_one = compile_rust if command[0].endswith("rustc") else run_gcc
    if not compile_one(command):
        if "-c" in command and any(word.startswith(("-flto", "@")) for word in command):
            open(_UNKNOWN_CODE, "w").close()
        os.execv(command[0], command)
