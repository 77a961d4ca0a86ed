"""Run `python -P -m samerun ...` with what is known to differ on macOS.

Only samerun's own modules are told that this is a Mac, since others would load Apple's libraries.
"""

import fcntl
import importlib
import os
import pkgutil
import resource
import runpy
import signal
import sys
import types

_ONLY_ON_LINUX = """
    O_TMPFILE O_PATH O_NOATIME sched_getaffinity sched_setaffinity memfd_create pidfd_open eventfd
    pipe2 splice copy_file_range posix_fadvise posix_fallocate fdatasync getxattr listxattr
"""


class _MacSys(types.ModuleType):
    platform = "darwin"

    def __getattr__(self, name):
        return getattr(sys, name)


def pretend():
    for name in _ONLY_ON_LINUX.split():
        vars(os).pop(name, None)
    listed = pkgutil.iter_modules(importlib.import_module("samerun.host").__path__, "samerun.host.")
    modules = [importlib.import_module(module.name) for module in listed]
    sys.modules["sys"] = _MacSys("sys")
    for module in modules:
        importlib.reload(module)
    sys.modules["sys"] = sys
    signal.SIGUSR1, signal.SIGUSR2 = 30, 31
    fcntl.F_FULLFSYNC = 51  # Linux refuses it, as some of a Mac's file systems do
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, most))


if __name__ == "__main__":
    pretend()
    sys.argv = sys.argv[sys.argv.index("samerun") :]
    runpy.run_module("samerun", run_name="__main__")
