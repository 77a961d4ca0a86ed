"""A script that stacks an image's layers with overlayfs, and then becomes bubblewrap.

    python mount_layers.py FOLDER LAYER... -- BWRAP ARGUMENT...

It works in a mount namespace of its own, where it covers `FOLDER` with a file system in memory.
The image appears at `FOLDER/root`. Linux shows every process where its mounts come from, so
the layers are named there only by numbers. It imports nothing of samerun, to start quickly.
"""

import ctypes
import os
import sys

assert sys.platform == "linux"

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _BIND, _RECURSIVE, _SLAVE = 0x1, 0x1000, 0x4000, 0x80000
_NOBODY = 65534

_libc = ctypes.CDLL(None, use_errno=True)


def _check(status: int, doing: str) -> None:
    if status:
        sys.exit(f"could not {doing}: {os.strerror(ctypes.get_errno())}")


def _mount(source: str, target: str, kind: str, flags: int, options: str = "") -> None:
    source_, target_, kind_, options_ = map(os.fsencode, (source, target, kind, options))
    status = _libc.mount(source_, target_, kind_, ctypes.c_ulong(flags), options_)
    _check(status, f"mount {kind or 'a folder'}")


def _enter_namespaces() -> None:
    user, group = os.geteuid(), os.getegid()
    _check(_libc.unshare(_NEW_MOUNTS | (_NEW_USERS if user else 0)), "make a namespace")
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items() if user else ():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    _mount("none", "/", "", _RECURSIVE | _SLAVE)


def main(folder: str, layers: list[str], command: list[str]) -> None:
    """Mount `layers`, highest first, and execute `command`. A single layer is mounted as it is."""
    _enter_namespaces()
    os.umask(0o022)
    # `FOLDER` may be above the layers, so they are opened before it is covered.
    prefix = os.path.dirname(os.path.dirname(command[0]))
    programs, *layers = (f"/proc/self/fd/{os.open(each, os.O_PATH)}" for each in (prefix, *layers))
    _mount("tmpfs", folder, "tmpfs", 0, "mode=755")
    os.chdir(folder)
    os.mkdir("root")
    for number, layer in enumerate(layers):
        os.symlink(layer, str(number))
    if len(layers) > 1:
        lower = ":".join(map(str, range(len(layers))))
        _mount("overlay", "root", "overlay", _READ_ONLY, f"lowerdir={lower}")
    else:
        _mount(layers[0], "root", "", _BIND)
    os.mkdir("bwrap")
    _mount(programs, "bwrap", "", _BIND | _RECURSIVE)
    command[0] = f"{folder}/bwrap/{os.path.relpath(command[0], prefix)}"
    if os.geteuid() == 0:
        # Under root, a user namespace only changes the user's id: the cell would still own
        # /dev/null and much of /proc. So bubblewrap runs as `nobody`.
        os.setgroups([])
        os.setgid(_NOBODY)
        os.setuid(_NOBODY)
    os.execve(command[0], command, {})


if __name__ == "__main__":
    _end = sys.argv.index("--")
    main(sys.argv[1], sys.argv[2:_end], sys.argv[_end + 1 :])
