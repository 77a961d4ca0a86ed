"""A Git for Windows, cross-compiled from Debian 13's source. It speaks no HTTPS, only to files."""

import os
import shutil
import subprocess

from hosts.debian_root import made_once, private_apt

_TARGET = "x86_64-w64-mingw32"
_COMPILER = """
    gcc-mingw-w64-x86-64-win32 binutils-mingw-w64-x86-64 mingw-w64-x86-64-dev mingw-w64-common
    libz-mingw-w64-dev
"""
_LEFT_OUT = """
    NO_CURL=1 NO_OPENSSL=1 NO_EXPAT=1 NO_GETTEXT=1 NO_ICONV=1 NO_TCLTK=1 NO_PERL=1 USE_LIBPCRE=
    NEEDS_LIBICONV= HAVE_LIBCHARSET_H= USE_NED_ALLOCATOR=
"""
# Git has a shell run `git-upload-pack 'PATH'`. This one can do just that.
_SHELL = r"""
#include <process.h>
#include <wchar.h>
int wmain(int count, wchar_t **words) {
    wchar_t *path = wcschr(words[2], L' ');
    *path++ = 0;
    path[0] = path[wcslen(path) - 1] = L'"';
    return _wspawnlp(_P_WAIT, words[2], words[2], path, NULL);
}
"""


def windows_git():
    """The folder that holds `git.exe`. Making it takes a few minutes."""
    return made_once("windows-git", _build) / "mingw64/bin"


def _build(work):
    compiler, source, root = work / "compiler", work / "source", work / "git"
    # The machine's own release of the compiler, since it runs on the machine's C library.
    subprocess.run(["apt-get", "-qq", "download", *_COMPILER.split()], check=True, cwd=work)
    for package in work.glob("*.deb"):
        subprocess.run(["dpkg", "--extract", package, compiler], check=True)
    apt = private_apt(work, "deb-src")
    subprocess.run([*apt, "source", "--download-only", "git"], check=True, cwd=work)
    source.mkdir()
    [archive] = work.glob("git_*.orig.tar.xz")
    subprocess.run(["tar", "xf", archive, "--strip-components=1"], check=True, cwd=source)

    # Asking for the name of a pipe that has none would crash it under wine.
    rules = source / "config.mak.uname"
    rules.write_text(rules.read_text().replace("-DDETECT_MSYS_TTY", ""))

    libraries = compiler / "usr" / _TARGET
    preprocessor = f"--preprocessor={_TARGET}-cpp-win32 --preprocessor-arg=-DRC_INVOKED"
    settings = {
        "uname_S": "MINGW",
        "MSYSTEM": "MINGW64",
        "CC": f"{_TARGET}-gcc-win32",
        "AR": f"{_TARGET}-ar",
        "RC": f"{_TARGET}-windres -O coff {preprocessor}",
        "CFLAGS": f"-O0 -w -I{libraries}/include",
        "LDFLAGS": f"-s -static -L{libraries}/lib",
    }
    make = ["make", "--silent", f"--jobs={os.cpu_count()}", *_LEFT_OUT.split()]
    make += [f"{name}={value}" for name, value in settings.items()]
    variables = os.environ | {"PATH": f"{compiler}/usr/bin:{os.environ['PATH']}"}
    # Most of the time would go into reading Windows' headers for each file.
    precompile = "header: ; $(CC) $(ALL_CFLAGS) -xc-header git-compat-util.h"
    for goal in ([f"--eval={precompile}", "header"], ["git.exe"]):
        subprocess.run([*make, *goal], check=True, cwd=source, env=variables)

    (root / "mingw64/bin").mkdir(parents=True)
    (root / "mingw64/share/git-core/templates").mkdir(parents=True)
    for name in ("git.exe", "git-upload-pack.exe"):
        shutil.copy(source / "git.exe", root / "mingw64/bin" / name)
    shell = [settings["CC"], "-municode", "-xc", "-", "-o", root / "mingw64/bin/sh.exe"]
    shell += [f"-I{libraries}/include", f"-L{libraries}/lib"]
    subprocess.run(shell, input=_SHELL, text=True, check=True, env=variables)
    # As the installer of Git for Windows sets it by default.
    (root / "etc").mkdir()
    (root / "etc/gitconfig").write_text("[core]\nautocrlf = true\nsymlinks = false\n")
    return root
