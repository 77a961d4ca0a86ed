"""Publish small releases on a loopback index, and audit them."""

import platform
import tomllib
import zipfile
from pathlib import Path

from support import tiny_backend
from support.tiny_backend import sdist_bytes, wheel_bytes
from support.wheels import make_wheel

BUILT_AT = 1_700_000_000
PURE = "py3-none-any"
COMPILED = f"cp311-cp311-linux_{platform.machine()}"
WINDOWS = "py3-none-win_amd64"
CODE = {"demo/__init__.py": b"def greet():\n    return 'hello'\n"}
GENERATED = {"demo/_version.py": b"1.0"}
STAMP = b"files['demo/stamp.txt'] = RELEASE.encode()"
PAYLOAD = {"demo.pth": b"import os; os.system('steal')\n"}


def source(name="demo", requires="flit-core", **more):
    settings = f'[build-system]\nrequires = ["{requires}"]\nbuild-backend = "flit_core.buildapi"\n'
    code = {path.replace("demo", name): content for path, content in CODE.items()}
    return {"pyproject.toml": settings.encode(), "RELEASE": f"{name} 1.0".encode(), **code, **more}


class Publisher:
    def __init__(self, index):
        self.index = index
        index.default_upload = "2023-11-20T00:00:00Z"  # so builds get the usual Python 3.11
        code = Path(tiny_backend.__file__).read_text()
        for release, year in (("1.0", 2022), ("2.0", 2023), ("3.0", 2024)):
            files = {"flit_core/buildapi.py": code.replace('"0"', f'"{release}"')}
            wheel = make_wheel(index.folder, "flit-core", release, files)
            index.uploaded[wheel.name] = f"{year}-01-01T00:00:00Z"

    def sdist(self, files, name="demo"):
        return self.put(f"{name}-1.0.tar.gz", sdist_bytes(name, "1.0", files))

    def wheel(self, changes=(), generator="flit 2.0", name="demo", tag=PURE, build=""):
        files = {path.replace("demo", name): data for path, data in (CODE | GENERATED).items()}
        content = wheel_bytes(name, "1.0", files | dict(changes), generator, BUILT_AT, tag)
        return self.put(f"{name}-1.0-{build}{tag}.whl", content)

    def put(self, name, content):
        (self.index.folder / name).write_bytes(content)
        return self.index.folder / name


def audit(project, *arguments, status=0):
    """The only package of an audit, and the whole document."""
    document = project.samerun("audit", *arguments, "--json", status=status).json
    (package,) = document["packages"]
    return package, document


def plan_in(project, document):
    with zipfile.ZipFile(project.folder / document["bundle"]) as bundle:
        (path,) = [name for name in bundle.namelist() if name.endswith("samerun.toml")]
        return tomllib.loads(bundle.read(path).decode())
