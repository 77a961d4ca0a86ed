"""Run containers with bubblewrap, which uses Linux namespaces and needs no daemon or privileges."""

import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

from samerun.core.formats.digests import as_sha256
from samerun.core.formats.verdict import Limits
from samerun.errors import SamerunError
from samerun.image.oci import Image
from samerun.runtime.protocol import (
    ERROR_BYTES,
    HEADROOM_MIB,
    HOST_NAME,
    USER_ID,
    WRITABLE,
    Container,
    RuntimeUnavailable,
)
from samerun.runtime.rootfs import unpacked
from samerun.store.cache import Cache
from samerun.store.tars import folder_mode
from samerun.store.threads import Memo
from samerun.store.tree import CHUNK

_GRACE_SECONDS = 1
_NOBODY = 65534
_BECOME_NOBODY = (
    f"import os, sys; os.setgroups([]); os.setgid({_NOBODY}); os.setuid({_NOBODY});"
    "os.execve(sys.argv[1], sys.argv[1:], {})"
)
_ISOLATION = [
    *("--unshare-user", "--unshare-ipc", "--unshare-pid", "--unshare-net", "--unshare-uts"),
    *("--unshare-cgroup-try", "--disable-userns", "--cap-drop", "ALL", "--clearenv"),
    *("--uid", str(USER_ID), "--gid", str(USER_ID), "--hostname", HOST_NAME),
    *("--die-with-parent", "--new-session", "--as-pid-1", "--chdir", "/"),
]


class Bubblewrap:
    """The `Runtime` that uses bubblewrap. Creating one checks that user namespaces work here."""

    def __init__(self, cache: Cache, program: Path, version: str) -> None:
        self.description = f"bubblewrap {version}"
        self.kernel = os.uname().release
        self._cache = cache
        self._program = program.resolve()
        self._roots = Memo[Path]()
        self._probe()

    def start(self, image: Image, command: list[str], limits: Limits) -> Container:
        """Start `command` in `image`, which is first unpacked into the cache if necessary."""
        root = self._roots.get(image.digest, lambda: self._unpack(image))
        mounts = ["--proc", "/proc", "--dev", "/dev"]
        for folder in WRITABLE:
            room = (limits.disk_mib + HEADROOM_MIB) * 2**20
            mounts += [
                "--perms",
                f"{folder_mode(folder[1:]):o}",
                "--size",
                str(room),
                "--tmpfs",
                folder,
            ]
        # Before Linux 5.14, the process limit would also count the user's processes on the host.
        kernel = [int(number) for number in re.findall(r"\d+", self.kernel)[:2]]
        cap = ["--cap-processes"] if kernel >= [5, 14] else []
        return _Process(
            self._command(root, [*mounts, "--remount-ro", "/dev", "--", *command, *cap])
        )

    def _command(self, root: Path, arguments: list[str]) -> list[str]:
        if os.geteuid() != 0:
            return [str(self._program), *_ISOLATION, "--ro-bind", str(root), "/", *arguments]
        # Under root, a user namespace only changes the user's id: the cell would still own
        # /dev/null and much of /proc. So an outer bubblewrap mounts the image where `nobody` can
        # read it, and the inner one runs as that user.
        prefix = self._program.parent.parent
        return [
            *(str(self._program), "--die-with-parent", "--dev-bind", "/", "/"),
            *("--tmpfs", "/dev/shm", "--ro-bind", str(root), "/dev/shm/root"),
            *("--ro-bind", str(prefix), "/dev/shm/bwrap", "--"),
            *(sys.executable, "-I", "-S", "-c", _BECOME_NOBODY),
            f"/dev/shm/bwrap/{self._program.relative_to(prefix)}",
            *(*_ISOLATION, "--ro-bind", "/dev/shm/root", "/", *arguments),
        ]

    def _unpack(self, image: Image) -> Path:
        name = as_sha256(image.digest)
        family = as_sha256(image.layers["conda"].digest)
        root = unpacked(self._cache, name, image.tree, image.spec.recipe.folders, family)
        for folder in {"/proc", "/dev", *WRITABLE} - {"/dev/shm"}:
            # bubblewrap would follow a link here while it can still see the host.
            if os.path.realpath(f"{root}{folder}") != f"{root.resolve()}{folder}":
                raise SamerunError(
                    f"The image has a link in place of {folder}.", "Run `samerun lock --update`."
                )
        return root

    def _probe(self) -> None:
        """Check that bubblewrap can create its namespaces.

        It is asked to run a program that does not exist. If it gets as far as `execvp`, they work.
        """
        empty = self._cache.scratch / "probe"
        (empty / "proc").mkdir(parents=True)
        empty.chmod(0o755)
        command = self._command(empty, ["--proc", "/proc", "--", "/samerun-probe"])
        said = subprocess.run(command, capture_output=True, text=True, env={}).stderr.strip()
        if "execvp /samerun-probe" not in said:
            raise RuntimeUnavailable(
                f"This system does not let bubblewrap make a user namespace: {said}",
                "Start Docker, or allow user namespaces. On Ubuntu 24.04 and later: "
                "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. Elsewhere: "
                "`sudo sysctl user.max_user_namespaces=10000`, and on Debian also "
                "`kernel.unprivileged_userns_clone=1`. Inside a container, run it privileged.",
            )


class _Process:
    """A `Container` that is a bubblewrap child process."""

    def __init__(self, command: list[str]) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command,
            bufsize=CHUNK,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env={},
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._input = self._process.stdin
        self.output: IO[bytes] = self._process.stdout
        self._unreaped = threading.Lock()
        self._errors = b""
        self._listener = threading.Thread(target=self._keep_errors, daemon=True)
        self._listener.start()

    def write(self, data: bytes) -> None:
        try:
            self._input.write(data)
            self._input.flush()
        except ValueError:
            raise BrokenPipeError from None

    def kill(self) -> None:
        # Kill the whole group: under root, the outer bubblewrap may not signal the inner one,
        # which runs as `nobody`.
        with self._unreaped, suppress(ProcessLookupError):
            if self._process.returncode is None:
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> str:
        # Give it time to exit by itself. Each process then reaps its child, and leaves no zombie.
        self._listener.join(_GRACE_SECONDS)
        self.kill()
        with self._unreaped:
            self._process.wait()
        self.output.close()
        with suppress(OSError):
            self._input.close()
        self._listener.join()
        return self._errors.decode(errors="replace")

    def _keep_errors(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stream:
            while chunk := stream.read(ERROR_BYTES):
                self._errors = (self._errors + chunk)[-ERROR_BYTES:]
