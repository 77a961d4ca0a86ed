"""`verify --file`, and what `compare` says of built wheels, on bundles that were stored."""

import json
from pathlib import Path

import pytest

from samerun import api
from samerun.core.formats.verdict import RunRecord
from samerun.errors import SamerunError
from support.simulator import Simulator, read_zip, seal_files, sha256

SAMPLES = Path(__file__).parents[2] / "attestations/samples"
BUNDLE, SIGNERS = SAMPLES / "format-3/ssh.zip", SAMPLES / "format-3/allowed_signers"
VERIFY = ["verify", BUNDLE, "--trust", SIGNERS]


def extracted(project, bundle, ending):
    for path, data in read_zip(bundle).items():
        if path.startswith("builds/") and path.endswith(ending):
            return project.write(f"files/{Path(path).name}", data)
    raise AssertionError(f"{bundle} has no {ending}")


def test_a_tested_wheel_passes_wherever_the_option_stands(project):
    wheel = extracted(project, BUNDLE, ".whl")
    assert f"{wheel}: 2 cells tested this wheel" in project.samerun(*VERIFY, "--file", wheel).out
    for files in (["--file", wheel, wheel], [f"--file={wheel}", wheel], ["--file", wheel] * 2):
        shown = project.samerun("verify", BUNDLE, *files, "--trust", SIGNERS).out
        assert "Files tested: yes, 2 of 2" in shown


def test_each_file_that_was_not_tested_gets_its_reason(project):
    wheel = extracted(project, BUNDLE, ".whl")
    expected = {
        wheel: "tested",
        project.write(f"edited/{wheel.name}", wheel.read_bytes() + b"\0"): "other-bytes",
        project.write("renamed-1.0-py3-none-any.whl", wheel.read_bytes()): "other-name",
        extracted(project, BUNDLE, ".tar.gz"): "unused-sdist",
        project.write("stranger-1.0.tar.gz", ""): "unknown",
    }
    document = project.samerun(*VERIFY, "--json", "--file", *expected, status=1).json
    assert {Path(file["path"]): file["result"] for file in document["files"]} == expected
    assert document["as_expected"] and len(document["files"][0]["cells"]) == 2
    shown = project.samerun(*VERIFY, "--file", *expected, status=1).out
    assert "Files tested: no, 1 of 5" in shown and f"under another name, {wheel.name}" in shown


def test_a_tested_file_does_not_pass_if_a_cell_is_unexpected(project):
    bundle = SAMPLES / "format-2/rules.zip"
    wheel = extracted(project, bundle, ".whl")
    verified = api.verify(bundle, bundle.with_suffix(".pub"), files=wheel)
    assert verified.files[0].is_tested and verified.exit_status == 1


def test_a_published_wheel_counts_only_for_the_cells_that_did_not_patch_it(
    project, key, honest_zip
):
    name = "tidy-1.0-py3-none-any.whl"
    wheel = project.write(name, f"the bytes of {name}")
    (checked,) = api.verify(honest_zip, key.public_path, files=[wheel]).files
    assert checked.is_tested and {cell.snapshot for cell in checked.cells} == {"baseline"}


def test_no_file_is_never_taken_for_all_files(project):
    assert "There is no file a/*" in project.samerun(*VERIFY, "--file", "a/*", status=2).err
    assert ". is a folder" in project.samerun(*VERIFY, "--file", ".", status=2).err
    with pytest.raises(SamerunError, match="list of files to check is empty"):
        api.verify(BUNDLE, SIGNERS, files=[])


def with_wheel(content):
    """A simulated payload whose cells installed a built wheel with these bytes."""
    name, files = "tidy-2.0-py3-none-any.whl", Simulator().files()
    for path, data in files.items():
        if path.endswith(name):
            files[path] = content
        elif path.endswith("build.json"):
            files[path] = data.replace(sha256(b"a wheel").encode(), sha256(content).encode())
        elif "/candidate/" in path and path.endswith("run.json"):
            record = RunRecord(**json.loads(data), wheel=name, wheel_sha256=sha256(content))
            files[path] = record.encode()
    return files


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (b"one", "The built wheels have the same bytes: tidy"),
        (b"two", "differ in their bytes: tidy"),
    ],
)
def test_compare_says_whether_the_wheels_repeat_and_keeps_its_result(project, keys, second, words):
    seal_files(with_wheel(b"one"), keys[0], project.folder / "a.zip")
    seal_files(with_wheel(second), keys[1], project.folder / "b.zip")
    compare = ["compare", "a.zip", "b.zip"]
    compare += ["--trust", keys[0].public_path, "--trust", keys[1].public_path]
    assert words in project.samerun(*compare).out
    document = project.samerun(*compare, "--json", "--markdown", "summary.md").json
    assert words in (project.folder / "summary.md").read_text()
    assert document["result"] == "same"
    assert [wheel["same"] for wheel in document["wheels"]] == [second == b"one"] * 2
