"""A refusal names the innocent cause, if there is one, and is still a refusal."""

import hashlib
import shutil
import zipfile

import pytest

from samerun import api
from samerun.core.trust.damage import TO_CRLF, TO_LF, conversion
from samerun.errors import Refused
from samerun.release.replacing import record_checksum
from support.project import Project
from support.simulator import Pipe, Simulator, read_zip, write_folder


def refusal(path, key):
    with pytest.raises(Refused) as refused:
        api.verify(path, key.public_path)
    return refused.value


def through_git(folder, files, attributes, autocrlf):
    """Commit an unpacked bundle, and return its folder in a clone."""
    origin = Project(folder / "origin", {})
    write_folder(files, origin.folder / "hints")
    origin.write(".gitattributes", attributes)
    setting = ["-c", f"core.autocrlf={autocrlf}", "-c", "core.safecrlf=false"]
    for words in (["init"], ["add", "-f", "."], ["commit", "-m", "x"], ["clone", ".", "../clone"]):
        origin.git(*setting, *words)
    return folder / "clone/hints"


def bundle_with(data, key, folder):
    return read_zip(Simulator(inputs={"data.csv": data}).release(key, folder / "hints.zip"))


@pytest.mark.parametrize(
    ("data", "attributes", "autocrlf", "said"),
    [
        (b"a\nb\n", "", "true", f"SHA256SUMS: {TO_CRLF}"),
        (b"a\nb\n", "* text eol=crlf", "false", f"SHA256SUMS: {TO_CRLF}"),
        (b"a\nb\n", "*.csv eol=crlf", "false", f"data.csv: {TO_CRLF}"),
        (b"a\r\nb\r\n", "* text=auto", "false", f"data.csv: {TO_LF}"),
        (b"a\r\nb\r\n", "", "input", f"data.csv: {TO_LF}"),
        (b"a\r\nb\n", "* text=auto", "false", "It lies in Git, which may have changed line ends"),
    ],
)
def test_line_ends_that_git_converted_are_named_and_the_advice_works(
    key, tmp_path, data, attributes, autocrlf, said
):
    files = bundle_with(data, key, tmp_path)
    # Git would destroy a signature that has a CRLF of its own, as one in 1,000 does.
    while b"\r\n" in files["SHA256SUMS.sig"]:
        files = bundle_with(data := data * 2, key, tmp_path)
    refused = refusal(through_git(tmp_path / "before", files, attributes, autocrlf), key)
    assert said in str(refused)
    line = refused.next_step.split("`")[1].replace("FOLDER", "hints")
    cured = through_git(tmp_path / "after", files, f"{attributes}\n{line}\n", autocrlf)
    assert api.verify(cured, key.public_path).plan.name == "hints"


@pytest.mark.parametrize("path", ["SHA256SUMS", "README.md"])
def test_another_change_is_not_put_down_to_line_ends(key, honest, tmp_path, path):
    honest[path] = honest[path].replace(b"\n", b"\r\n").replace(b"a", b"b", 1)
    write_folder(honest, tmp_path / "hints")
    refused = refusal(tmp_path / "hints", key)
    assert "line ends" not in refused.problem and "Do not rely on this copy" in refused.next_step


def test_a_line_end_may_span_two_chunks():
    assert conversion([b"a\r", b"\nb\r"], hashlib.sha256(b"a\nb\r").hexdigest()) == TO_CRLF


@pytest.mark.parametrize(
    ("inner", "named"),
    [
        (["hints.zip"], ["hints.zip"]),
        (["dist/hints.zip"], ["dist/hints.zip"]),
        (["dist/a.zip", "dist/b.zip"], ["dist/a.zip", "dist/b.zip"]),
        (["deep/er/hints"], ["deep/er/hints"]),
        (["a", "b"], ["a", "b"]),
        (["dist/hints.zip", "dist/hints"], ["dist/hints", "dist/hints.zip"]),
    ],
)
def test_what_holds_bundles_names_them(key, honest_zip, tmp_path, inner, named):
    outer = tmp_path / "outer"
    for path in (outer / name for name in inner):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix:
            record_checksum(shutil.copyfile(honest_zip, path))
        else:
            write_folder(read_zip(honest_zip) | {"inputs/data.zip": b"no bundle"}, path)
    # Streamed, as GitHub writes an artifact.
    with zipfile.ZipFile(stream := Pipe(), "w", zipfile.ZIP_DEFLATED) as artifact:
        for file in outer.rglob("*"):
            artifact.write(file, file.relative_to(outer))
    (tmp_path / "artifact.zip").write_bytes(stream.getvalue())

    def listed(refused):
        assert "is not a bundle, but it seems to hold" in refused.problem
        return [each.rstrip("/") for each in refused.problem[:-1].split(": ")[1].split(", ")]

    assert listed(refusal(outer, key)) == [str(outer / name) for name in named]
    assert listed(refused := refusal(tmp_path / "artifact.zip", key)) == named
    assert refused.next_step.startswith("Unpack it, and give")


def test_a_project_is_told_from_the_bundle_in_it(key, honest_zip, tmp_path):
    project = Project(tmp_path / "project", {})
    project.plan('name = "hints"')
    project.write(".venv/other.zip", b"")
    (project.folder / "loop").symlink_to(".")
    bundle = project.write("dist/hints.zip", honest_zip.read_bytes())
    assert refusal(project.folder, key).next_step == f"Give {bundle} instead."


def test_a_bundle_without_its_signature_is_no_wrapper(key, honest, tmp_path):
    del honest["SHA256SUMS.sig"]
    write_folder(honest | {"inputs/data.zip": b""}, tmp_path / "hints")
    for path in (tmp_path / "hints", shutil.make_archive(tmp_path / "x", "zip", tmp_path, "hints")):
        assert "SHA256SUMS.sig: it is missing" in refusal(path, key).problem
