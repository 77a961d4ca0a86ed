"""Conda packages made of Debian's Arm programs, for a mirror that lacks conda-forge's."""

import hashlib
import io
import json
import tarfile

BUILD = "stand_in_0"
_FROM_BUSYBOX = {
    "coreutils": "[ basename cat chmod cp cut date dirname echo env false head id ln ls mkdir "
    "mktemp mv pwd readlink rm sleep sort tail tee test timeout touch tr true uname wc",
    "grep": "grep",
    "less": "less",
    "sed": "sed",
}
# These need a newer glibc than an image has, so they bring Debian's and are started by its loader.
_WITH_LIBRARIES = {"git": "usr/bin/git", "tzcode": "usr/sbin/zic"}
_LIBRARIES = ("ld-linux-aarch64.so.1", "libc.so.6", "libz.so.1", "libpcre2-8.so.0")

NAMES = ("bash", *_FROM_BUSYBOX, *_WITH_LIBRARIES)


def make_stand_in(name, debian):
    """The package's file name, its bytes and its entry in an index. `debian` is an Arm root."""
    about = {"name": name, "version": "0", "build": BUILD, "build_number": 0, "depends": []}
    about["subdir"] = "linux-aarch64"
    files = _files(name, debian)
    files["info/paths.json"] = json.dumps({"paths": [{"_path": path} for path in files]}).encode()
    files["info/index.json"] = json.dumps(about).encode()
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:bz2") as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(path)
            member.mode = 0o755
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    content = packed.getvalue()
    entry = about | {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    return f"{name}-0-{BUILD}.tar.bz2", content, entry


def _files(name, debian):
    """By path, the bytes of each file, or the target of a link as text."""
    if name == "bash":
        return {"bin/bash": (debian / "bin/bash-static").read_bytes()}
    own = f"libexec/{name}"
    if name in _FROM_BUSYBOX:
        files = {f"{own}/busybox": (debian / "bin/busybox").read_bytes()}
        for program in _FROM_BUSYBOX[name].split():
            files[f"bin/{program}"] = f"../{own}/busybox"
        return files
    program = debian / _WITH_LIBRARIES[name]
    files = {f"{own}/{program.name}": program.read_bytes()}
    for library in _LIBRARIES:
        files[f"{own}/{library}"] = (debian / "lib/aarch64-linux-gnu" / library).read_bytes()
    loader = f"/usr/{own}/{_LIBRARIES[0]} --library-path /usr/{own}"
    script = f'#!/bin/bash\nexec {loader} /usr/{own}/{program.name} "$@"\n'
    return files | {f"bin/{program.name}": script.encode()}
