import shutil
import subprocess
import sys
from pathlib import Path

import samerun
from samerun.version import exact_version


def test_the_exact_version_follows_the_code_and_nothing_else(tmp_path):
    copy = shutil.copytree(Path(samerun.__file__).parent, tmp_path / "samerun")

    def version():
        script = "from samerun.version import exact_version; print(exact_version())"
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)

    judge = copy / "core/judge/verdicts.py"
    judge.write_bytes(judge.read_bytes().replace(b"\n", b"\r\n"))
    (copy / ".DS_Store").write_text("")
    assert version() == f"{exact_version()}\n"
    judge.write_text(f"{judge.read_text()}# edited")
    assert version() != f"{exact_version()}\n"
    assert version().startswith(f"{samerun.__version__}+")
