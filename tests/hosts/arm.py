"""An Arm machine under QEMU, with Debian 13, conda-forge's Python and this checkout's samerun.

It needs x86-64 Debian, micromamba and uv. It has one core, and each boot has a new disk.
QEMU drops all of its network traffic but that to the relay in `arm_mirror.py`.
"""

import base64
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from hosts.arm_mirror import Mirror, serving
from hosts.debian_root import ROOTS, debian_root, for_dependencies, made_once
from hosts.this_machine import CHECKOUT
from samerun.runtime.bubblewrap import pinned
from support.project import Done
from support.two_platforms import ARM

# The same Python as here, so that this one can write its bytecode.
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

_SYSTEM = "bash-static bubblewrap busybox-static dash git libc-bin liblzma5 linux-image-cloud-arm64"
_LIBRARY = f"opt/python/lib/python{PYTHON}"
_RELAY = "10.0.2.100:80"
_INIT = """\
#!/bin/sh -e
export PATH=/usr/bin:/usr/sbin:/opt/busybox
busybox mkdir -p /proc /sys /dev /tmp /var/tmp /home/user /opt/busybox
busybox mount -t proc proc /proc
busybox --install -s /opt/busybox
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/shm
mount -t tmpfs tmpfs /dev/shm
chmod 1777 /tmp /var/tmp
chown 1000:1000 /home/user
depmod
modprobe -a virtio_pci virtio_net virtio_console overlay
ip link set lo up
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
for second in $(seq 60); do [ -e /dev/vport*p1 ] || sleep 1; done
exec /opt/python/bin/python /agent.py /dev/vport*p1
"""


class Machine:
    """The booted machine. Folders are named from the user's home."""

    def __init__(self, qemu, console, mirror):
        self._qemu = qemu
        self._console = console
        self._variables = mirror.variables(_RELAY) | {
            "HOME": "/home/user",
            "LANG": "C.UTF-8",
            "PATH": "/opt/python/bin:/usr/bin:/opt/busybox",
        }

    def shell(self, command, typed=b""):
        """The exit status, output and error output of `command`."""
        request = {"command": command, "variables": self._variables}
        request["input"] = base64.b64encode(typed).decode()
        self._qemu.stdin.write(json.dumps(request).encode() + b"\n")
        self._qemu.stdin.flush()
        answer = self._qemu.stdout.readline()
        assert answer, f"The machine stopped.\n{self._console.read_text(errors='replace')[-4000:]}"
        status, out, err = json.loads(answer)
        return status, base64.b64decode(out), base64.b64decode(err)

    def output(self, command, typed=b""):
        status, out, err = self.shell(command, typed)
        assert status == 0, err.decode()
        return out

    def samerun(self, folder, *arguments, status=0):
        """Fails the test on a traceback, or on another exit status."""
        words, start = shlex.join(arguments), time.monotonic()
        found, out, err = self.shell(f"cd {folder} && python -P -m samerun {words}")
        done = Done(found, out.decode(), err.decode())
        print(f"\narm$ samerun {words}  ({time.monotonic() - start:.0f} s)\n{done.text}")
        assert "/site-packages/samerun/" not in done.err
        assert done.status == status
        return done

    def put(self, source, folder):
        """Copy what is in the folder `source` of this machine."""
        packed = subprocess.check_output(["tar", "-c", "-C", source, "."])
        self.output(f"mkdir -p {folder} && tar -x -C {folder}", packed)

    def take(self, folder, target):
        """Copy what is in the Arm machine's `folder` to the folder `target` of this machine."""
        target.mkdir(parents=True, exist_ok=True)
        packed = self.output(f"tar -c -C {folder} .")
        subprocess.run(["tar", "-x", "--no-same-owner", "-C", target], input=packed, check=True)


@contextmanager
def booted():
    """A running `Machine`. Its first command waits until it has booted."""
    tools = debian_root("qemu", ["qemu-system-arm", "busybox-static", "e2fsprogs"])
    debian = debian_root("arm-debian", _SYSTEM.split(), "arm64")
    name = for_dependencies(f"arm-python-{PYTHON}", CHECKOUT / "pyproject.toml")
    python = made_once(name, _install_python)
    # Debian 13's programs need its own C library.
    libraries = tools / "usr/lib/x86_64-linux-gnu"
    loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
    with serving(Mirror(debian)) as mirror, tempfile.TemporaryDirectory(dir=ROOTS) as scratch:
        root, disk, console = (Path(scratch, name) for name in ("root", "disk", "console"))
        _fill(root, debian, python)
        _choose_stand_ins(root, mirror)
        make_disk = [tools / "usr/sbin/mke2fs", "-q", "-t", "ext4", "-d", root, disk, "12G"]
        subprocess.run([*loader, *make_disk], check=True, stdout=subprocess.DEVNULL)
        shutil.rmtree(root)
        relay = f"{tools}/usr/bin/busybox nc 127.0.0.1 {mirror.port}"
        command = [
            *(*loader, tools / "usr/bin/qemu-system-aarch64", "-nodefaults", "-display", "none"),
            *("-machine", "virt", "-cpu", "neoverse-n1", "-smp", "1", "-m", "4G", "-no-reboot"),
            *("-kernel", next(debian.glob("boot/vmlinuz-*")), "-serial", f"file:{console}"),
            # The kernel has this one kind of disk built in, so it needs no initial RAM disk.
            *("-append", "root=/dev/nvme0n1 rw rootwait init=/init panic=-1 quiet mitigations=off"),
            *("-drive", f"file={disk},format=raw,if=none,id=disk,cache=unsafe"),
            *("-device", "virtio-net-pci,netdev=net,romfile=", "-device", "virtio-serial-pci"),
            *("-device", "nvme,drive=disk,serial=root", "-device", "virtserialport,chardev=agent"),
            *("-netdev", f"user,id=net,restrict=on,guestfwd=tcp:{_RELAY}-cmd:{relay}"),
            *("-chardev", "stdio,id=agent,signal=off"),
        ]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as qemu:
            try:
                yield Machine(qemu, console, mirror)
            finally:
                qemu.kill()


def _install_python(work):
    """A root with Arm's Python and samerun's dependencies, under opt/python."""
    root = work / "root"
    create = ["micromamba", "create", "--quiet", "--yes", "--no-pyc", "--always-copy"]
    create += ["--root-prefix", work / "mamba", "--platform", ARM]
    create += ["--prefix", root / "opt/python", "--relocate-prefix", "/opt/python"]
    create += ["--override-channels", "--channel", "conda-forge", f"python={PYTHON}"]
    settings = {"CONDA_OVERRIDE_GLIBC": "2.28", "MAMBA_ADD_PIP_AS_PYTHON_DEPENDENCY": "false"}
    subprocess.run(create, env=os.environ | settings, check=True)
    install = ["uv", "pip", "install", "--quiet", "--python", sys.executable, "--link-mode=copy"]
    install += ["--python-platform=aarch64-manylinux_2_34", "--only-binary=:all:"]
    install += ["--target", root / _LIBRARY / "site-packages"]
    subprocess.run([*install, "--requirements", CHECKOUT / "pyproject.toml"], check=True)
    _compile(root, root / _LIBRARY)
    return root


def _compile(root, folder):
    """Write the bytecode here, where that is much faster."""
    command = [sys.executable, "-m", "compileall", "-qq", "-f", "-s", root, "-p", "/", folder]
    subprocess.run([*command, "--invalidation-mode=unchecked-hash"], capture_output=True)


def _fill(root, debian, python):
    """Put the machine's files together in `root`."""
    for part in (debian, python):
        subprocess.run(["cp", "--archive", "--link", "-T", part, root], check=True)
    package = root / _LIBRARY / "site-packages/samerun"
    source = CHECKOUT / "pipeline/samerun"
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    _compile(root, package)
    shutil.copy(Path(__file__).with_name("arm_agent.py"), root / "agent.py")
    (root / "etc/passwd").write_text("user:x:1000:1000::/home/user:/bin/sh\n")
    (root / "init").write_text(_INIT)
    (root / "init").chmod(0o755)


def _choose_stand_ins(root, mirror):
    """Say what is not conda-forge's. Where the mirror has bubblewrap, samerun must fetch it."""
    if mirror.stand_ins:
        names = ", ".join(mirror.stand_ins)
        print(f"\nThe conda mirror lacks {names} for Arm. Debian's programs stand in for them.")
    if all(mirror.read(f"conda-forge/{ARM}/{package.file}") for package in pinned(ARM)):
        (root / "usr/bin/bwrap").unlink()
    else:
        print("The conda mirror lacks the pinned bubblewrap for Arm. Debian's stands in for it.")
