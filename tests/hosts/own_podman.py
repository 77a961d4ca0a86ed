"""A rootless Podman of the tests' own. Its user's account exists only in its root folder."""

import os
import shlex
from contextlib import contextmanager
from pathlib import Path

from hosts.debian_root import debian_root
from hosts.own_engine import in_own_root, own_engine

PACKAGES = ["podman", "runc", "uidmap", "coreutils", "dash", "mount", "tini", "util-linux"]
PACKAGES += ["libpython3-stdlib"]  # for the C libraries that a shared Python needs
USER_ID = 61000
ACCOUNTS = {
    "passwd": f"root:x:0:0::/root:/bin/sh\nmaria:x:{USER_ID}:{USER_ID}::/data/maria:/bin/sh\n",
    "group": f"root:x:0:\nmaria:x:{USER_ID}:\n",
    **dict.fromkeys(["subuid", "subgid"], "maria:6100000:65536\n"),
}
# The two programs that map the user's ids are set-user-id only inside the namespace.
LOG_IN = f"""
install -D -m 4755 -t /run/bin /usr/bin/newuidmap /usr/bin/newgidmap
install -d -m 700 -o {USER_ID} /run/user/{USER_ID}
export HOME=/data/maria XDG_RUNTIME_DIR=/run/user/{USER_ID} PATH=/run/bin:$PATH LISTEN_PID=$$
cd && exec setpriv --reuid={USER_ID} --regid={USER_ID} --clear-groups """
# The service sees cgroup v2 even on a machine with both, and may not use it, as under WSL.
ONLY_V2 = "[ ! -d /sys/fs/cgroup/unified ] || mount --bind /sys/fs/cgroup/unified /sys/fs/cgroup"


@contextmanager
def own_podman(folder):
    """Run its service as `own_engine` does, with the user's home in `folder`."""
    folder = Path(folder).resolve()
    _give_to_user(home_in(folder))
    script = f"{ONLY_V2}{LOG_IN} podman system service --time=0"
    with own_engine(_root(), folder, script) as engine:
        yield engine


def home_in(folder):
    (home := folder / "data/maria").mkdir(parents=True, exist_ok=True)
    return home


def as_podmans_user(folder, command, shared):
    """What runs `command` in the user's home, with no service. It can also read `shared`."""
    _give_to_user(home_in(folder))
    return in_own_root(_root(), folder / "data", LOG_IN + shlex.join(command), shared)


def _root():
    root = debian_root("podman", PACKAGES)
    for name, text in ACCOUNTS.items():
        if not (file := root / "etc" / name).exists():
            file.write_text(text)
    return root


def _give_to_user(home):
    for path in [home, *home.iterdir()]:
        os.chown(path, USER_ID, USER_ID)
