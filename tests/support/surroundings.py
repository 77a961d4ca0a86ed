"""Commands that run samerun as another user, with no network, or on a stricter kernel."""

import os
import sys
from pathlib import Path

import samerun
from samerun.fetch.archives import Archives
from samerun.runtime.bubblewrap import find_bwrap
from samerun.runtime.choose import RuntimeChoice
from samerun.store.cache import open_cache

NOBODY = 65534


def host_with(*changes):
    """The host as it is, but for `changes`, which are bubblewrap's options."""
    with open_cache(rehash=False) as cache:
        fetch = Archives(cache).file
        program, _ = find_bwrap(cache, RuntimeChoice(None, cache, fetch, print).platform, fetch)
    return [program, "--die-with-parent", "--dev-bind", "/", "/", *changes]


def as_offline_stranger(home):
    """No network and no privileges. Under root this is another user, who owns `home`."""
    if os.geteuid() != 0:
        return host_with("--unshare-net")
    for path in [home, *home.rglob("*")]:
        os.lchown(path, NOBODY, NOBODY)
    # Root's Python may lie in folders that others cannot enter.
    needed = [Path(sys.prefix), Path(sys.base_prefix), Path(samerun.__file__).parent.parent, home]
    closed = {above for path in needed for above in path.parents if not above.stat().st_mode & 1}
    opened = [word for folder in sorted(closed) for word in ("--tmpfs", folder)]
    for path in needed:
        opened += [word for above in reversed(path.parents[:-1]) for word in ("--dir", above)]
        opened += ["--bind", path, path]
    become = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    return host_with("--unshare-net", *opened, *become, "env", f"HOME={home}")
