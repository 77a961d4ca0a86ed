"""Run containers with bubblewrap, which uses Linux namespaces and needs no daemon or privileges."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from platform import release
from typing import IO

from samerun.core.formats.digests import sha256_of
from samerun.core.formats.document import Platform
from samerun.core.formats.locks import Package
from samerun.core.formats.verdict import Limits
from samerun.errors import SamerunError
from samerun.host.process import is_root, kill_group
from samerun.image.conda import unpack_conda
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
from samerun.runtime.rootfs import root_folder, unpacked, write_tree
from samerun.sources.shape import check_names
from samerun.store.atomic import writing_to
from samerun.store.cache import Cache
from samerun.store.layers import Layer, folder_mode
from samerun.store.stamps import stamp_at
from samerun.store.threads import Memo, lazily
from samerun.store.tree import CHUNK, File, Tree, folders_of

_OLDEST_VERSION = (0, 8)  # the first with --disable-userns
_PINNED: dict[Platform, dict[str, str]] = {
    "linux-64": {
        "bubblewrap-0.11.1-h008f793_0.conda": (
            "63cba44b69dc6c5685d393b9a9354c775519f9dc5cbf3429e1c5a31350479133"
        ),
        "libcap-2.77-hd0affe5_1.conda": (
            "37c41b1024d0c75da76822e3c079aabaf121618a32fe05e53a897b35a88008fc"
        ),
    },
    "linux-aarch64": {
        "bubblewrap-0.11.2-h9367005_1.conda": (
            "20022874a86589f68b508a6c34768fdcb418439a780a39d69b94f72403d05e68"
        ),
        "libcap-2.78-hfcc8634_1.conda": (
            "6487e7644d062e18d389c11a9a3183e5a71c2652d05fdd88dbd063ad09f7ad4b"
        ),
    },
}
_MOST_BYTES = 2**20  # bounds a download. Their hashes pin them, and no file records their sizes.
_GRACE_SECONDS = 1
_MOUNT_LAYERS = [sys.executable, "-I", "-S", str(Path(__file__).with_name("mount_layers.py"))]
_STAGE = "/dev/shm"  # a folder that every Linux has, and that bubblewrap does not need
_MOUNT_POINTS = folders_of(f"{path}/" for path in {"/proc", "/dev", *WRITABLE} - {"/dev/shm"})
_ISOLATION = [
    *("--unshare-user", "--unshare-ipc", "--unshare-pid", "--unshare-net", "--unshare-uts"),
    *("--unshare-cgroup-try", "--disable-userns", "--cap-drop", "ALL", "--clearenv"),
    *("--uid", str(USER_ID), "--gid", str(USER_ID), "--hostname", HOST_NAME),
    *("--die-with-parent", "--new-session", "--as-pid-1", "--chdir", "/"),
]


class Bubblewrap:
    """The `Runtime` that uses bubblewrap. Creating one starts a probe, which `check` waits for.

    Each layer is unpacked once, and overlayfs stacks the layers into a root. Where that is not
    allowed, as before Linux 5.11, each image is copied for the run to a folder in /var/tmp. A
    folder of the cache is never mounted itself, because a cell could then read its path.
    """

    is_engine = False
    watched: tuple[str, ...] = WRITABLE

    def __init__(self, cache: Cache, program: Path, version: str) -> None:
        self.description = f"bubblewrap {version}"
        self.kernel = release()
        self._cache = cache
        self._program = str(program.resolve())
        self._layers = Memo[Path]()
        self._roots = Memo[list[Path]]()
        # overlayfs needs two layers, and an image may have only one.
        self._empty = unpacked(cache, f"empty-{sha256_of(b'')}", dict)
        self._probe_root = Path(tempfile.mkdtemp(dir=cache.scratch))
        write_tree(self._probe_root, {}, ["proc"])
        self._stacking_complaint = self._probe([self._probe_root, self._empty])

    @property
    def stacks_layers(self) -> bool:
        """Whether overlayfs is allowed here."""
        return not self._stacking_complaint()

    def close(self) -> None:
        """Wait for the probe, which uses the scratch folder."""
        self._stacking_complaint()

    def check(self) -> None:
        """Raise `RuntimeUnavailable` unless user namespaces work here."""
        if not self.stacks_layers and (said := self._probe([self._probe_root])()):
            raise RuntimeUnavailable(
                f"This system does not let bubblewrap make a user namespace: {said}",
                "Start Docker or install Podman, or allow user namespaces. On Ubuntu 24.04 and "
                "later: `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. Elsewhere: "
                "`sudo sysctl user.max_user_namespaces=10000`, and on Debian also "
                "`kernel.unprivileged_userns_clone=1`. Inside a container, run it privileged.",
            )

    def start(self, image: Image, command: list[str], limits: Limits) -> Container:
        """Start `command` in `image`, which is first unpacked if necessary.

        Layers that the cache has are checked while the container starts. If one has to be written
        again, that container is ended before it gets any input, and another is started.
        """
        unpack = partial(self._roots.get, image.digest, partial(self._unpack, image))
        if self.stacks_layers and image.digest not in self._roots.made and not self._cache.rehash:
            stack = self._stack(image, lambda layer, _: root_folder(self._cache, layer.tar.sha256))
            stamps = [*map(stamp_at, stack)]
            if all(stamps) and not _linked_mount_point(stack):
                with ExitStack() as unless_intact:
                    container = self._start(stack, command, limits)
                    unless_intact.callback(container.close)
                    unless_intact.callback(container.kill)
                    if [*map(stamp_at, unpack())] == stamps:
                        unless_intact.pop_all()
                        return container
        return self._start(unpack(), command, limits)

    def _start(self, layers: Sequence[Path], command: list[str], limits: Limits) -> Container:
        mounts = ["--proc", "/proc", "--dev", "/dev"]
        if os.path.exists("/proc/keys"):  # it names the user's keys, such as Kerberos tickets
            mounts += ["--dev-bind", "/dev/null", "/proc/keys"]
        room = str((limits.disk_mib + HEADROOM_MIB) * 2**20)
        for folder in WRITABLE:
            mounts += ["--perms", f"{folder_mode(folder[1:]):o}", "--size", room, "--tmpfs", folder]
        # Before Linux 5.14, the process limit would also count the user's processes on the host.
        kernel = [int(number) for number in re.findall(r"\d+", self.kernel)[:2]]
        cap = ["--cap-processes"] if kernel >= [5, 14] else []
        return _Process(
            self._command(layers, [*mounts, "--remount-ro", "/dev", "--", *command, *cap])
        )

    def _command(self, layers: Sequence[Path], arguments: list[str]) -> list[str]:
        bwrap = [self._program, *_ISOLATION, "--ro-bind"]
        if len(layers) == 1 and not is_root():
            return [*bwrap, str(layers[0]), "/", *arguments]
        mount = [*_MOUNT_LAYERS, _STAGE, *map(str, layers)]
        return [*mount, "--", *bwrap, f"{_STAGE}/root", "/", *arguments]

    def _unpack(self, image: Image) -> list[Path]:
        """The folders that make up the image's root, highest first."""
        if self.stacks_layers:
            stack = self._stack(image, self._layer)
        else:
            stack = [self._cache.scratch_outside("/var/tmp") / "root"]
            stack[0].mkdir()
            with writing_to(stack[0]):
                write_tree(stack[0], image.tree(), image.spec.recipe.folders)
        if folder := _linked_mount_point(stack):
            raise SamerunError(
                f"The image has a link in place of {folder}.", "Run `samerun lock --update`."
            )
        return stack

    def _stack(self, image: Image, place: Callable[[Layer, Sequence[str]], Path]) -> list[Path]:
        """The folder that `place` gives for each layer and its empty folders, highest first."""
        lowest, *higher = image.layers.values()
        stack = [place(layer, ()) for layer in reversed(higher)]
        return list(dict.fromkeys([*stack, place(lowest, image.spec.recipe.folders), self._empty]))

    def _layer(self, layer: Layer, folders: Sequence[str]) -> Path:
        def read_tree() -> Tree:
            check_names("The image", layer.tree, "Two of its packages clash. Leave one out.")
            return layer.tree

        name = layer.tar.sha256
        return self._layers.get(name, partial(unpacked, self._cache, name, read_tree, folders))

    def _probe(self, layers: Sequence[Path]) -> Callable[[], str]:
        """Try a container on `layers`. The result waits, and says why it failed, or "".

        It is asked to run a program that does not exist. If it gets as far as `execvp`, all works.
        """
        command = self._command(layers, ["--proc", "/proc", "--", "/samerun-probe"])
        nothing, pipe = subprocess.DEVNULL, subprocess.PIPE
        probe = subprocess.Popen(command, stdin=nothing, stdout=nothing, stderr=pipe, env={})

        def complaint() -> str:
            said = probe.communicate()[1].decode(errors="replace").strip()
            return "" if "execvp /samerun-probe" in said else said or f"status {probe.returncode}"

        return lazily(complaint)


def _linked_mount_point(layers: Sequence[Path]) -> str | None:
    """A link on the way to a mount point. bubblewrap would follow it while it can see the host."""
    for layer in layers:
        for folder in sorted(_MOUNT_POINTS):
            if os.path.islink(f"{layer}{folder}"):
                return folder
    return None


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
        with self._unreaped, suppress(ProcessLookupError):
            if self._process.returncode is None:
                kill_group(self._process.pid)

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


def pinned(platform: Platform) -> list[Package]:
    """The conda packages of the bubblewrap that samerun fetches."""
    packages = []
    for file, sha256 in _PINNED[platform].items():
        name, version, _ = file.rsplit("-", 2)
        packages.append(
            Package(
                origin="conda",
                subdir=platform,
                name=name,
                version=version,
                file=file,
                size=_MOST_BYTES,
                sha256=sha256,
            )
        )
    return packages


def find_bwrap(
    cache: Cache, platform: Platform, fetch: Callable[[Package], File]
) -> tuple[Path, str]:
    """The path and version of `bwrap`: the host's if it is new enough, else the pinned one."""
    if found := shutil.which("bwrap"):
        said = subprocess.run([found, "--version"], capture_output=True, text=True).stdout
        version = re.search(r"(\d+)\.(\d+)\S*", said)
        if version and (int(version[1]), int(version[2])) >= _OLDEST_VERSION:
            return Path(found), version[0]
    packages = pinned(platform)

    def read_tree() -> Tree:
        tree: Tree = {}
        for package in packages:
            try:
                archive = fetch(package)
            except SamerunError as error:
                raise RuntimeUnavailable(
                    "bubblewrap 0.8 or later is not installed, and fetching it failed. "
                    f"{error.problem}",
                    "Check the network and conda's settings (.condarc), or install your "
                    "distribution's bubblewrap package.",
                ) from None
            tree |= unpack_conda(package, archive, "/usr", cache.scratch)
        return tree

    root = unpacked(cache, f"bubblewrap-{packages[0].sha256}", read_tree)
    return root / "bin/bwrap", packages[0].version
