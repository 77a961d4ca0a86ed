"""A real disk that ignores letter case, and has neither links nor permissions. It needs root."""

import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from hosts.debian_root import debian_root
from support.project import Project

_SIZE = 64 * 2**20


class ExfatDisk:
    """The disk is mounted at `top`, but only for the process `server` and those that join it."""

    def __init__(self, top, server):
        self.top = top
        self.server = server

    def from_outside(self, path):
        return Path(f"/proc/{self.server}/root{path}")

    def within(self, folder):
        """The start of a command that is to run in a folder of the disk."""
        return ["nsenter", f"--target={self.server}", "--mount", "env", f"--chdir={folder}"]


class ExfatProject(Project):
    """A project whose user works on such a disk."""

    def __init__(self, disk, name, environment):
        super().__init__(disk.from_outside(disk.top / name), environment)
        self.within = disk.within(disk.top / name)

    def samerun(self, *arguments, **options):
        return super().samerun(*arguments, within=self.within, **options)

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return _output(*self.within, "git", *identity, *arguments)


@contextmanager
def exfat_disk(folder):
    """A new disk, whose image and mount point lie in `folder`."""
    root = debian_root("exfat", ["exfat-fuse", "exfatprogs"])
    [loader] = root.glob("usr/lib/*-linux-gnu/ld-linux-*")
    start = [loader, "--library-path", loader.parent]
    image, top = folder / "image", folder / "disk"
    top.mkdir()
    with open(image, "wb") as stream:
        stream.truncate(_SIZE)
    _output(*start, root / "usr/sbin/mkfs.exfat", image)
    device = _output("losetup", "--find", "--show", image).strip()
    # Only with -d, which is for debugging, does the server stay in the foreground.
    mount = [*start, root / "usr/sbin/mount.exfat-fuse", "-d", device, top]
    private = ["setpriv", "--pdeathsig=KILL", "unshare", "--mount", "--propagation=private"]
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    server = subprocess.Popen([*private, *mount], **quiet)
    try:
        while f" {top} " not in Path(f"/proc/{server.pid}/mounts").read_text():
            assert server.poll() is None, "exfat-fuse could not mount the disk"
            time.sleep(0.01)
        yield ExfatDisk(top, server.pid)
    finally:
        server.terminate()
        server.wait()
        _output("losetup", "--detach", device)


def _output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout
