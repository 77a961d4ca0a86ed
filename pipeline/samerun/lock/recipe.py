"""The recipe that new locks get, which says how packages become an image.

Each lock stores its own copy, so a change here does not alter an image that is already locked.
"""

from samerun.core.formats.cells import PythonName
from samerun.core.formats.document import MACHINES, Platform
from samerun.core.formats.locks import Recipe
from samerun.core.plan.substitutions import ARM_LOADER, ARM_LOADER_TARGET
from samerun.image.target import GLIBCS
from samerun.lock import tables
from samerun.runtime.protocol import HOST_NAME, USER_ID

_GLIBC_PROGRAMS = ("getconf", "getent", "iconv", "ldd", "locale")
_ALWAYS_PRUNED = [
    *("man/*", "share/man/*", "share/doc/*", "share/info/*", "share/locale/*"),
    *("share/terminfo/*", "lib/python3.*/idlelib/*", "lib/python3.*/lib2to3/tests/*"),
    "*/sysroot/usr/lib64/locale/*",
]
_ONLY_FOR_COMPILING = ["include/*", "*.a", "lib/pkgconfig/*", "lib/cmake/*", "*-conda-linux-gnu/*"]
_KEPT = [
    *("*/sysroot/lib64/*", "*/sysroot/usr/lib64/locale/C.utf8/*", "include/python3.*/pyconfig.h"),
    *("*/sysroot/usr/lib64/gconv/*", "*/sysroot/sbin/ldconfig", "*/sysroot/etc/rpc"),
    *(f"*/sysroot/usr/bin/{name}" for name in _GLIBC_PROGRAMS),
    *(f"share/terminfo/?/{name}" for name in ("ansi", "dumb", "linux", "vt100", "xterm")),
    *(f"share/terminfo/?/{name}-256color" for name in ("screen", "tmux", "xterm")),
]
# From glibc 2.39 on, the sysroot's sbin and usr/lib64 are links, and the locales lie in lib64.
_MERGED_FROM = "2.39"
_KEPT_IF_MERGED = [
    *("*/sysroot/lib64/*.so*", "*/sysroot/lib64/gconv/*", "*/sysroot/lib64/locale/C.utf8/*"),
    *("*/sysroot/sbin", "*/sysroot/usr/sbin/ldconfig", "*/sysroot/usr/lib64"),
    *_KEPT[1:],
]
# Docker mounts its own /etc/hosts and /etc/resolv.conf over the image's. The image's files have the
# same contents, so that both runtimes behave alike.
_HOSTS = (
    "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\nfe00::0\tip6-localnet\n"
    "ff00::0\tip6-mcastprefix\nff02::1\tip6-allnodes\nff02::2\tip6-allrouters\n"
)
_SCRIPT = """\
import sys
from $module import $head
if __name__ == "__main__":
    sys.exit($attr())
"""
# Two things that an ordinary Linux has:
# - Time zones with 32-bit data. dateutil reads only that, and would silently give wrong times.
# - The loader's list of libraries, which `ctypes.util.find_library` asks for.
_GENERATE = """import os, subprocess
zones = "/usr/share/zoneinfo"
subprocess.check_call(["zic", "-b", "fat", "-d", "/out" + zones, zones + "/tzdata.zi"])
os.mkdir("/out/etc")
subprocess.check_call(["/sbin/ldconfig", "-X", "-i", "-C", "/out/etc/ld.so.cache"])
"""


def recipe(python: str, platform: Platform, with_compiler: bool, glibc: str = GLIBCS[0]) -> Recipe:
    """The recipe for a new image. With a compiler, headers and static libraries are kept."""
    sysroot = f"/usr/{MACHINES[platform]}-conda-linux-gnu/sysroot"
    links = {
        "bin": "usr/bin",
        "lib": "usr/lib",
        # glibc's loader searches these two: the first for glibc, the second for conda's libraries.
        "lib64": f"{sysroot}/lib64",
        "usr/lib64": "lib",
        "usr/lib/locale": f"{sysroot}/usr/lib64/locale",
        "usr/lib/gconv": f"{sysroot}/usr/lib64/gconv",
        "sbin": "usr/sbin",
        "usr/sbin/ldconfig": f"{sysroot}/sbin/ldconfig",
        # A package of the plan may bring its own iconv to /usr/bin, which is earlier on PATH.
        **{f"usr/sbin/{name}": f"{sysroot}/usr/bin/{name}" for name in _GLIBC_PROGRAMS},
        "etc/rpc": f"{sysroot}/etc/rpc",
        "etc/ssl/cert.pem": "/usr/ssl/cacert.pem",
        "usr/bin/sh": "bash",
        "etc/localtime": "/usr/share/zoneinfo/UTC",
        "venv/bin/python": "/usr/bin/python3",  # for the image alone; a cell makes its own /venv
    }
    if platform == "linux-aarch64":
        links[ARM_LOADER] = ARM_LOADER_TARGET
    prune, keep = _ALWAYS_PRUNED + ([] if with_compiler else _ONLY_FOR_COMPILING), _KEPT
    if glibc >= _MERGED_FROM:
        prune, keep = [*prune, "*/sysroot/lib64/locale/*"], _KEPT_IF_MERGED
    return Recipe(
        prefix="usr",
        prune=prune,
        keep=keep,
        folders=[
            "dev",
            "home/cell",
            "out",
            "proc",
            "run",
            "src",
            "sys",
            "tmp",
            "usr/local/bin",
            "var/tmp",
        ],
        links=links,
        files={
            "etc/passwd": "root:x:0:0::/root:/bin/sh\n"
            f"cell:x:{USER_ID}:{USER_ID}::/home/cell:/bin/bash\n"
            "nobody:x:65534:65534::/:/bin/false\n",
            "etc/group": f"root:x:0:\ncell:x:{USER_ID}:\nnogroup:x:65534:\n",
            "etc/hostname": f"{HOST_NAME}\n",
            "etc/hosts": _HOSTS,
            "etc/resolv.conf": "nameserver 127.0.0.1\noptions ndots:1\n",
            "etc/nsswitch.conf": "".join(
                f"{table}: files\n"
                for table in ("passwd", "group", "hosts", "services", "protocols")
            ),
            "etc/os-release": "ID=samerun\nNAME=samerun\n",
            "etc/services": tables.services(),
            "etc/protocols": tables.protocols(),
            "etc/mime.types": tables.mime_types(),
            "etc/ld.so.conf": "/lib64\n/usr/lib\n",
            "etc/shells": "/bin/sh\n/bin/bash\n",
            # Docker always creates this file, so code must find it on bubblewrap too.
            ".dockerenv": "",
        },
        generate=_GENERATE,
        scripts="usr/local/bin",
        headers=f"include/site/python3.{PythonName.of(python).minor}",
        shebang="#!/venv/bin/python",
        script_template=_SCRIPT,
        wheel_layers=16,
        # Only what would otherwise be unset, or differ between hosts or runs.
        environment={
            "HOME": "/home/cell",
            "LANG": "C.UTF-8",
            "PATH": "/venv/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin",
            "PYTHONHASHSEED": "0",
            "TZ": "UTC",
        },
    )
