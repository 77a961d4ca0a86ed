"""The recipe that new locks get, which says how packages become an image.

Each lock stores its own copy, so a change here does not alter an image that is already locked.
"""

from samerun.core.formats.document import Platform
from samerun.core.formats.locks import Recipe
from samerun.runtime.protocol import HOST_NAME, USER_ID

GLIBC = (2, 28)
MACHINES = {"linux-64": "x86_64", "linux-aarch64": "aarch64"}

_ALWAYS_PRUNED = [
    *("man/*", "share/man/*", "share/doc/*", "share/info/*", "share/locale/*"),
    *("share/terminfo/*", "lib/python3.*/idlelib/*", "lib/python3.*/lib2to3/tests/*"),
    "*/sysroot/usr/lib64/locale/*",
]
_ONLY_FOR_COMPILING = ["include/*", "*.a", "lib/pkgconfig/*", "lib/cmake/*", "*-conda-linux-gnu/*"]
_KEPT = [
    *("*/sysroot/lib64/*", "*/sysroot/usr/lib64/locale/C.utf8/*", "include/python3.*/pyconfig.h"),
    *(f"share/terminfo/?/{name}" for name in ("ansi", "dumb", "linux", "vt100", "xterm")),
    *(f"share/terminfo/?/{name}-256color" for name in ("screen", "tmux", "xterm")),
]
_SERVICES = {
    "echo": 7,
    "daytime": 13,
    "qotd": 17,
    "ftp": 21,
    "ssh": 22,
    "telnet": 23,
    "smtp": 25,
    "domain": 53,
    "http": 80,
    "pop3": 110,
    "ntp": 123,
    "imap": 143,
    "ldap": 389,
    "https": 443,
}
_PROTOCOLS = {"ip": 0, "icmp": 1, "tcp": 6, "udp": 17, "ipv6": 41, "ipv6-icmp": 58, "sctp": 132}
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
# conda-forge's time zones lack the 32-bit data that Linux distributions keep. dateutil reads only
# that, and would silently give wrong times.
_TIME_ZONES = """\
import subprocess
zones = "/usr/share/zoneinfo"
subprocess.check_call(["zic", "-b", "fat", "-d", "/out" + zones, zones + "/tzdata.zi"])
"""


def recipe(platform: Platform, with_compiler: bool) -> Recipe:
    """The recipe for a new image. With a compiler, headers and static libraries are kept."""
    sysroot = f"/usr/{MACHINES[platform]}-conda-linux-gnu/sysroot"
    links = {
        "bin": "usr/bin",
        "lib": "usr/lib",
        # glibc's loader searches these two: the first for glibc, the second for conda's libraries.
        "lib64": f"{sysroot}/lib64",
        "usr/lib64": "lib",
        "usr/lib/locale": f"{sysroot}/usr/lib64/locale",
        "usr/bin/sh": "bash",
        "etc/localtime": "/usr/share/zoneinfo/UTC",
        "venv/bin/python": "/usr/bin/python3",  # for the image alone; a cell makes its own /venv
    }
    if platform == "linux-aarch64":
        links["usr/lib/ld-linux-aarch64.so.1"] = "/lib64/ld-linux-aarch64.so.1"
    return Recipe(
        prefix="usr",
        prune=_ALWAYS_PRUNED + ([] if with_compiler else _ONLY_FOR_COMPILING),
        keep=_KEPT,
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
            "etc/services": "".join(
                f"{name} {port}/tcp\n{name} {port}/udp\n" for name, port in _SERVICES.items()
            ),
            "etc/protocols": "".join(
                f"{name} {number} {name.upper()}\n" for name, number in _PROTOCOLS.items()
            ),
            # Docker always creates this file, so code must find it on bubblewrap too.
            ".dockerenv": "",
        },
        generate=_TIME_ZONES,
        scripts="usr/local/bin",
        shebang="#!/venv/bin/python",
        script_template=_SCRIPT,
        wheel_layers=16,
        environment={
            "CI": "true",
            "HOME": "/home/cell",
            "LANG": "C.UTF-8",
            "PATH": "/venv/bin:/usr/local/bin:/usr/bin:/bin",
            "PYTHONHASHSEED": "0",
            "TZ": "UTC",
        },
    )
