"""Make a compiled wheel fit for PyPI: auditwheel grafts its libraries, and sets its tag."""

import base64
import csv
import hashlib
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from email import message_from_bytes
from importlib import metadata
from pathlib import Path

AUDITWHEEL = "/opt/auditwheel"
LINKER = "/run/samerun/linker"
_IN_SITE_PACKAGES = re.compile(r"/(?:venv|usr)/lib/[^/]+/site-packages(/.*)")


def prepare_linker() -> None:
    """Have GCC link through `linker.py`."""
    os.mkdir(LINKER)
    wrapper = Path(LINKER, "real-ld")  # GCC looks for this name before all others
    wrapper.write_text('#!/bin/sh\nexec /usr/bin/python3 -IS /run/samerun/linker.py "$@"\n')
    wrapper.chmod(0o755)
    os.environ["COMPILER_PATH"] = LINKER


def repair_all(platform: str) -> str:
    """Repair the compiled wheels in /out. Returns what auditwheel said if it could not."""
    said = ""
    for wheel in sorted(Path("/out").glob("*.whl")):
        if not wheel.stem.endswith("-any"):
            said = repair(wheel, platform) or said
    return said


def repair(wheel: Path, platform: str) -> str:
    """Replace the wheel by the repaired one. If auditwheel cannot do it, return what it said."""
    folder = Path(tempfile.mkdtemp())
    command = ["/usr/bin/python3", "-sS", "-m", "auditwheel", "repair", "--plat", platform]
    command += [f"--exclude={name}" for name in libraries_of_dependencies(wheel)]
    done = subprocess.run(
        [*command, "--wheel-dir", str(folder), str(wheel)],
        env={**os.environ, "PYTHONPATH": AUDITWHEEL},
        cwd=folder,
        capture_output=True,
        text=True,
        errors="replace",
    )
    print(done.stdout, done.stderr, file=sys.stderr)
    repaired = next(folder.glob("*.whl"), None)
    if done.returncode or not repaired:
        last_line = done.stderr.strip().rpartition("\n")[2]
        return last_line.removeprefix("__main__.py: error: ") or "it made no wheel"
    wheel.unlink()
    without_image_paths(repaired, wheel.with_name(repaired.name))
    return ""


def libraries_of_dependencies(wheel: Path) -> list[str]:
    """The libraries that the wheel's own requirements bring. A second copy would clash."""
    with zipfile.ZipFile(wheel) as archive:
        name = next(n for n in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n))
        lines = message_from_bytes(archive.read(name)).get_all("Requires-Dist", [])
    found = set()
    for line in lines:
        for installed in metadata.distributions(name=re.split(r"[^\w.-]", line)[0]):
            found |= {file.name for file in installed.files or ()}
    return sorted(name for name in found if re.fullmatch(r"lib.*\.so[.\d]*", name))


def without_image_paths(source: Path, target: Path) -> None:
    """Copy the wheel, with no RPATH that names a folder of the image, which auditwheel leaves."""
    changed: dict[str, bytes] = {}
    with zipfile.ZipFile(source) as old:
        for name in old.namelist():
            with old.open(name) as member:
                is_program = member.read(4) == b"\x7fELF"
            if is_program and (content := with_relative_rpath(name, old.read(name))):
                changed[name] = content
        if not changed:
            shutil.copy(source, target)
            return
        record = next(n for n in old.namelist() if re.fullmatch(r"[^/]+\.dist-info/RECORD", n))
        changed[record] = updated_record(old.read(record), changed)
        with zipfile.ZipFile(target, "w") as new:
            for info in old.infolist():
                new.writestr(info, changed.get(info.filename) or old.read(info))


def with_relative_rpath(name: str, content: bytes) -> bytes:
    """The binary with only RPATH entries that start at its own place. Empty if it has no others."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "binary")
        file.write_bytes(content)
        asked = subprocess.run(["patchelf", "--print-rpath", file], capture_output=True, text=True)
        entries = [entry for entry in asked.stdout.strip().split(":") if entry]
        kept = []
        for entry in entries:
            if entry.startswith(("$ORIGIN", "${ORIGIN}")):
                kept.append(entry)
            elif package := _IN_SITE_PACKAGES.fullmatch(entry):
                kept.append("$ORIGIN" + "/.." * name.count("/") + package[1])
        if kept == entries:
            return b""
        subprocess.run(["patchelf", "--remove-rpath", file], check=True)
        if kept:
            rpath = ":".join(kept)
            subprocess.run(["patchelf", "--force-rpath", "--set-rpath", rpath, file], check=True)
        return file.read_bytes()


def updated_record(record: bytes, changed: dict[str, bytes]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in csv.reader(record.decode().splitlines()):
        if row and (content := changed.get(row[0])):
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            row[1:] = [f"sha256={digest.decode()}", str(len(content))]
        writer.writerow(row)
    return text.getvalue().encode()
