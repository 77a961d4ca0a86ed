import json
import os
import shutil
import zipfile

import pytest

from support.crates import LoopbackRegistry, cargo_toml

PYPROJECT = """
    [build-system]
    requires = ["maturin>=1.9,<2"]
    build-backend = "maturin"
    [project]
    name = "gadget"
    version = "1.0.0"
"""
PLAN = """
    name = "gadget"
    python = "3.12"
    snapshots.current.path = "."
    checks.runs.command = ["sh", "-c", "test $(gadget) = 42"]
"""


@pytest.mark.long
@pytest.mark.container
def test_a_maturin_project_is_released_and_rerun_on_a_host_without_cargo(project, tmp_path):
    folders = os.environ["PATH"].split(os.pathsep)
    path = os.pathsep.join(folder for folder in folders if not shutil.which("cargo", path=folder))
    project.write("pyproject.toml", PYPROJECT)
    project.write("Cargo.toml", cargo_toml("gadget", '[dependencies]\nanswer = "1"'))
    project.write("src/main.rs", 'fn main() { println!("{}", answer::IT); }')
    project.plan(PLAN)
    project.git("init")
    project.git("add", ".")
    project.git("commit", "-m", "first")
    with LoopbackRegistry(tmp_path / "registry") as registry:
        crate = registry.publish("answer", "1.0.0", files={"src/lib.rs": "pub const IT: u8 = 42;"})
        project.environment |= {"CARGO_HOME": str(registry.home), "PATH": path}
        project.samerun("lock")
        project.samerun("release", "--output", tmp_path / "gadget.zip")
        rerun = project.samerun("rerun", tmp_path / "gadget.zip", "--json")
        assert crate.file not in json.dumps(rerun.json["unchecked"])

        registry.publish("answer", "2.0.0")
        project.write("Cargo.toml", cargo_toml("gadget", '[dependencies]\nanswer = "2"'))
        stale = project.samerun("run", "--locked", status=2)
        assert "the crates of the snapshot 'current' changed" in stale.text
    with zipfile.ZipFile(tmp_path / "gadget.zip") as bundle:
        assert any(b"pkg:cargo/answer@1.0.0" in bundle.read(name) for name in bundle.namelist())
