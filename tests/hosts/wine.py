"""A Windows Python under wine, with samerun's dependencies and this checkout's samerun.

    PYTHONPATH=tests python -m hosts.wine -m samerun --version

runs that Python with the given arguments, and with Git on its PATH. A variable WIN_X arrives as X.
It needs micromamba, uv and a Debian machine.
"""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from hosts.debian_root import ROOTS, for_dependencies, made_once, private_apt
from hosts.windows_git import windows_git

CHECKOUT = Path(__file__).parents[2]
PYTHON = "3.11"  # the oldest that samerun supports lacks the most on Windows

# Debian 12's wine lacks a library that Rust wheels import. Debian 13's needs its own C library.
_PACKAGES = "libwine wine64 libz-mingw-w64 libc6 libgcc-s1 libstdc++6 libunwind8 liblzma5 patchelf"
_LIBRARIES = "usr/lib/x86_64-linux-gnu"
_PATH_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "PIP_CERT", "REQUESTS_CA_BUNDLE")
_IDLE_SECONDS = 60


def windows_path(path):
    """How a program under wine names a path of this machine."""
    return "Z:" + str(Path(path).absolute()).replace("/", "\\")


@dataclass(frozen=True)
class Windows:
    """A Windows machine. `python` is the start of a command, to be run with `variables`."""

    wine: Path
    python_folder: Path
    packages: Path

    @property
    def python(self):
        return [str(self.wine / "usr/lib/wine/wine64"), str(self.python_folder / "python.exe")]

    def variables(self, programs=()):
        """The environment, with the folders `programs` on the Windows PATH."""
        variables = {}
        for name, value in os.environ.items():
            if name in _PATH_VARIABLES:
                variables[name] = windows_path(value)
            elif name.lower().endswith("_proxy") or name.startswith(("PIP_", "CONDA_CHANNEL")):
                variables[name] = value
        variables.pop("PIP_FIND_LINKS", None)
        if programs:  # an empty entry would stand for the current folder
            variables["WINEPATH"] = ";".join(map(windows_path, programs))
        return variables | {
            "LANG": "C.UTF-8",  # for the names of files. Windows' own code page stays 1252
            "HOME": str(self.wine),
            "WINEPREFIX": str(self.wine / "prefix"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe,winemenubuilder.exe=",
            "PYTHONPATH": windows_path(CHECKOUT / "pipeline"),
            "PYTHONUSERBASE": windows_path(self.packages),
        }

    def boot(self):
        """Start wine's services, which would else hold a first command's pipes open."""
        quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        options = quiet | {"env": self.variables(), "cwd": "/"}
        (self.wine / "prefix").mkdir(exist_ok=True)
        with FileLock(self.wine / "boot.lock"):
            subprocess.run([self.wine / "usr/lib/wine/wineserver", f"-p{_IDLE_SECONDS}"], **options)
            subprocess.run([self.python[0], "cmd", "/c", "exit"], check=True, **options)


def windows():
    """A running Windows machine. It shuts down by itself after a minute without a program."""
    machine = Windows(
        made_once("wine", _install_wine),
        made_once(f"windows-python-{PYTHON}", _install_python),
        made_once(for_dependencies("windows", CHECKOUT / "pyproject.toml"), _install_packages),
    )
    machine.boot()
    return machine


def _install_wine(work):
    root, final = work / "root", ROOTS / "wine"
    subprocess.run([*private_apt(work), "download", *_PACKAGES.split()], check=True, cwd=work)
    for package in work.glob("*.deb"):
        subprocess.run(["dpkg", "--extract", package, root], check=True)
    programs, loader = root / "usr/lib/wine", f"{_LIBRARIES}/ld-linux-x86-64.so.2"
    (programs / "wineserver64").replace(programs / "wineserver")
    (root / "usr/share/wine/wine").symlink_to(".")  # where the server looks for its tables
    patchelf = [root / loader, "--library-path", root / _LIBRARIES, root / "usr/bin/patchelf"]
    patchelf += ["--set-interpreter", final / loader, "--force-rpath"]
    for name in ("wine64", "wineserver"):
        subprocess.run([*patchelf, "--set-rpath", final / _LIBRARIES, programs / name], check=True)
    # Debian's installation script marks zlib as one of wine's own libraries in this way.
    zlib = bytearray((root / "usr/x86_64-w64-mingw32/lib/zlib1.dll").read_bytes())
    zlib[64:96] = b"Wine builtin DLL".ljust(32, b"\0")
    (root / _LIBRARIES / "wine/x86_64-windows/zlib1.dll").write_bytes(zlib)
    return root


def _install_python(work):
    create = ["micromamba", "create", "--quiet", "--yes", "--no-pyc", "--channel=conda-forge"]
    create += ["--platform=win-64", f"--prefix={work}/python", "--no-deps"]
    libraries = [
        "bzip2",
        "libexpat",
        "libffi",
        "liblzma",
        "libsqlite",
        "libzlib",
        "openssl",
        "vc14_runtime",
    ]
    subprocess.run([*create, f"python={PYTHON}", *libraries], check=True)
    return work / "python"


def _install_packages(work):
    """Install into the user's site folder, where, unlike on PYTHONPATH, .pth files count."""
    site = work / "user" / f"Python{PYTHON.replace('.', '')}" / "site-packages"
    install = ["uv", "pip", "install", "--quiet", "--target", site, "--python", sys.executable]
    install += ["--python-platform=x86_64-pc-windows-msvc", f"--python-version={PYTHON}"]
    install += ["--only-binary=:all:", "--requirements", CHECKOUT / "pyproject.toml"]
    subprocess.run([*install, "--extra=gateway", "--extra=sigstore"], check=True)
    return work / "user"


if __name__ == "__main__":
    machine = windows()
    own = {name: value for name, value in os.environ.items() if name.startswith("WIN_")}
    given = {name.removeprefix("WIN_"): value for name, value in own.items()}
    variables = machine.variables([windows_git()]) | given
    os.execve(machine.python[0], [*machine.python, *sys.argv[1:]], variables)
