"""A small PEP 517 back end. Tests publish it as flit-core, and make their releases with it too."""

import base64
import hashlib
import io
import os
import tarfile
import time
import zipfile
from pathlib import Path

RELEASE = "0"  # each published copy has its own


def wheel_bytes(name, version, files, generator, when, tag="py3-none-any"):
    info = f"{name}-{version}.dist-info"
    is_pure = str(tag.endswith("any")).lower()
    about = f"Wheel-Version: 1.0\nGenerator: {generator}\nRoot-Is-Purelib: {is_pure}\nTag: {tag}\n"
    files = {**files, f"{info}/METADATA": metadata(name, version), f"{info}/WHEEL": about.encode()}
    record = ""
    for path, content in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        record += f"{path},sha256={digest},{len(content)}\n"
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for path, content in files.items():
            archive.writestr(zipfile.ZipInfo(path, time.gmtime(when)[:6]), content)
    return stream.getvalue()


def sdist_bytes(name, version, files):
    """The sdist of these files, with the two that this back end generates."""
    generated = {"PKG-INFO": metadata(name, version), f"{name}/_version.py": version.encode()}
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        for path, content in {**generated, **files}.items():
            member = tarfile.TarInfo(f"{name}-{version}/{path}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def metadata(name, version):
    source = "Project-URL: Source, https://example.org/demo"
    return f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{source}\n".encode()


def build_wheel(folder, *_):
    name, version = Path("RELEASE").read_text().split()
    files = _files_in(name)
    if Path("build.py").exists():  # it may change `files`
        exec(Path("build.py").read_text(), {"files": files, "RELEASE": RELEASE})
    when = int(os.environ["SOURCE_DATE_EPOCH"])
    tag = Path("TAG").read_text() if Path("TAG").exists() else "py3-none-any"
    file = Path(folder, f"{name}-{version}-{tag}.whl")
    file.write_bytes(wheel_bytes(name, version, files, f"flit {RELEASE}", when, tag))
    return file.name


def build_sdist(folder, *_):
    name, version = Path("RELEASE").read_text().split()
    file = Path(folder, f"{name}-{version}.tar.gz")
    file.write_bytes(sdist_bytes(name, version, _files_in(".")))
    return file.name


def _files_in(folder):
    paths = [path for path in sorted(Path(folder).rglob("*")) if ".git" not in path.parts]
    return {path.as_posix(): path.read_bytes() for path in paths if path.is_file()}
