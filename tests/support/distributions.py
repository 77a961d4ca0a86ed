"""Small wheels and sdists, written byte by byte, for the tests of an audit's comparison."""

import base64
import gzip
import hashlib
import io
import tarfile
import warnings
import zipfile
from itertools import count

from samerun.audit.comparison.archives import Archive
from samerun.audit.comparison.members import file_member

PURE = "demo_kit-1.0-py3-none-any.whl"
SDIST = "demo_kit-1.0.tar.gz"
INFO = "demo_kit-1.0.dist-info"
DATA = "demo_kit-1.0.data"
EGG = "demo_kit.egg-info"
TOP = "demo_kit-1.0"

METADATA = b"""\
Metadata-Version: 2.1
Name: demo-kit
Version: 1.0
Summary: A demonstration
Author-email: Ada <ada@example.org>
License: Free to use,
        and to share
Project-URL: Source, https://example.org/demo
Classifier: Typing :: Typed
Classifier: Topic :: Utilities
Requires-Python: >=3.9
License-File: LICENSE
Requires-Dist: left-pad<3,>=1.2
Provides-Extra: fast
Requires-Dist: speed[simd]~=2.0; os_name == "posix" and extra == "fast"

Demo
====
It shows things.
"""
WHEEL = b"Wheel-Version: 1.0\nGenerator: maker (1.0)\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
ENTRY_POINTS = b"[console_scripts]\ndemo = demo:main\n"
WHEEL_FILES = {
    "demo/__init__.py": b"def main():\n    print('demo')\n",
    "demo/table.json": b'{"answer": 42}\n',
    "demo/_vendor/other-2.dist-info/METADATA": b"Metadata-Version: 2.1\nName: other\n",
    "demo.pth": b"demo\n",
    f"{DATA}/scripts/demo-tool": b"#!python\nimport demo\n",
    f"{DATA}/data/share/demo.txt": b"shared\n",
    f"{INFO}/METADATA": METADATA,
    f"{INFO}/WHEEL": WHEEL,
    f"{INFO}/entry_points.txt": ENTRY_POINTS,
    f"{INFO}/top_level.txt": b"demo\n",
    f"{INFO}/LICENSE": b"Free to use.\n",
}
COMMITTED = {
    "pyproject.toml": b"[project]\nname = 'demo-kit'\n",
    "demo/__init__.py": WHEEL_FILES["demo/__init__.py"],
    "demo/table.json": WHEEL_FILES["demo/table.json"],
    "LICENSE": b"Free to use.\n",
}
SDIST_FILES = {
    **COMMITTED,
    "PKG-INFO": METADATA,
    "setup.cfg": b"[egg_info]\ntag_build = \n",
    "demo/_version.py": b"version = '1.0'\n",
    f"{EGG}/PKG-INFO": METADATA,
    f"{EGG}/SOURCES.txt": "\n".join([*COMMITTED, f"{EGG}/PKG-INFO"]).encode(),
    f"{EGG}/requires.txt": b'left-pad<3,>=1.2\n\n[fast:os_name == "posix"]\nspeed[simd]~=2.0\n',
    f"{EGG}/entry_points.txt": ENTRY_POINTS,
    f"{EGG}/top_level.txt": b"demo\n",
}
NOT_PACKED = {"ci/notes.txt": b"only in the repository\n"}
TAG = {path: file_member([data]) for path, data in {**COMMITTED, **NOT_PACKED}.items()}


def edited(files, path, old, new):
    assert old in files[path]
    return {**files, path: files[path].replace(old, new)}


def without(files, *paths):
    return {path: data for path, data in files.items() if path not in paths}


def renamed(files, old, new):
    return {path.replace(old, new): data for path, data in files.items()}


def record_line(path, data, algorithm="sha256"):
    digest = base64.urlsafe_b64encode(hashlib.new(algorithm, data).digest()).decode().rstrip("=")
    return f'"{path}",{algorithm}={digest},{len(data)}\n'.encode()


def with_record(files, info=INFO):
    lines = [record_line(path, data) for path, data in files.items() if not path.endswith("/")]
    return {**files, f"{info}/RECORD": b"".join(lines) + f"{info}/RECORD,,\n".encode()}


def zip_bytes(files, *, executable=(), year=2020, method=zipfile.ZIP_DEFLATED, comment=b""):
    """`files` is a mapping or a list of pairs. A name may be a ZipInfo."""
    stream = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(stream, "w") as archive:
        archive.comment = comment
        for name, data in files.items() if isinstance(files, dict) else files:
            entry = name
            if isinstance(name, str):
                entry = zipfile.ZipInfo(name, (year, 1, 1, 0, 0, 0))
                entry.filename = name  # ZipInfo would tidy it
                mode = 0o100755 if name in executable else 0o100644
                entry.external_attr = (0o40755 if name.endswith("/") else mode) << 16
            archive.writestr(entry, data, method)
    return stream.getvalue()


def tar_entry(name, data=b"", *, tar_format=tarfile.PAX_FORMAT, **fields):
    header = tarfile.TarInfo(name)
    header.size = len(data)
    for field, value in fields.items():
        setattr(header, field, value)
    return header.tobuf(tar_format) + data + bytes(-len(data) % 512)


def tar_bytes(files, *, executable=(), extra=b"", **fields):
    """A tar file that is not compressed, with the raw entries `extra` after `files`."""
    entries = []
    for path, data in files.items():
        mode = 0o755 if path in executable else 0o644
        entries.append(tar_entry(f"{TOP}/{path}", data, mode=mode, **fields))
    return b"".join(entries) + extra + bytes(1024)


def gzipped(data):
    return gzip.compress(data, mtime=0)


class Shelf:
    """Writes archives under names that say nothing, as the cache does."""

    def __init__(self, folder):
        self._paths = (folder / str(number) for number in count())

    def put(self, name, data):
        path = next(self._paths)
        path.write_bytes(data)
        return Archive(name, path)

    def wheel(self, files=WHEEL_FILES, name=PURE, info=INFO, **options):
        if f"{info}/RECORD" not in files:
            files = with_record(files, info)
        return self.put(name, zip_bytes(files, **options))

    def sdist(self, files=SDIST_FILES, name=SDIST, **options):
        return self.put(name, gzipped(tar_bytes(files, **options)))


def summary(comparison):
    return comparison.result, [(change.kind, change.path) for change in comparison.changes]
