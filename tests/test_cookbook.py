"""The cookbook's workflows and registry scripts, taken from the page itself.

The recipes for PostgreSQL and Redis are run in test_matrix_keys.py.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import tarfile
import textwrap
from pathlib import Path

import pytest
import yaml

from support.network import Certificates
from support.project import GREETERS
from support.simulator import read_zip
from support.small_projects import HERE, commit, pyproject, python_check
from support.surroundings import host_with

PAGE = (Path(__file__).parents[1] / "docs/how-to/cookbook.md").read_text()


def blocks(language, text):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


SIGNING = ["keyless", "rerun", "key file"]
_JOBS = blocks("ya?ml", re.search(r"^## CI jobs.*?^## ", PAGE, re.M | re.S)[0])
WORKFLOWS = dict(zip(["pull request", *SIGNING], _JOBS, strict=True))
_PUBLISHING = re.search(r"^## Publish what was tested.*?^## ", PAGE, re.M | re.S)[0]
WORKFLOWS["pypi"], _WHEELS_JOB, _WHEELS_STEP = blocks("yaml", _PUBLISHING)
WORKFLOWS["cibuildwheel"] = (
    WORKFLOWS["pypi"]
    .replace("  release:\n", textwrap.indent(_WHEELS_JOB, "  ") + "  release:\n    needs: wheels\n")
    .replace("      - run: pipx", textwrap.indent(_WHEELS_STEP, " " * 6) + "      - run: pipx", 1)
)
_, PUSH, PULL = blocks("sh", re.search(r"^## Keep bundles.*?^## ", PAGE, re.M | re.S)[0])


def actionlint(workflow):
    command = ["actionlint", "-oneline", "-"]
    return subprocess.run(command, input=workflow, capture_output=True, text=True)


def steps_of(name):
    jobs = yaml.safe_load(WORKFLOWS[name])["jobs"]
    return [step for job in jobs.values() for step in job["steps"]]


@pytest.mark.needs("actionlint", "shellcheck")
@pytest.mark.parametrize("name", WORKFLOWS)
def test_actionlint_accepts_each_workflow(name):
    done = actionlint(WORKFLOWS[name])
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


@pytest.mark.needs("actionlint", "shellcheck")
@pytest.mark.parametrize(
    ("name", "right", "wrong", "complaint"),
    [
        ("keyless", "id-token:", "id_token:", "unknown permission scope"),
        ("keyless", "fetch-depth:", "depth:", 'input "depth" is not defined'),
        ("keyless", "{ name: bundle }", "{ title: bundle }", 'input "title" is not defined'),
        ("rerun", "path:", "file:", 'input "file" is not defined'),
        ("rerun", "inputs.tag", "inputs.tog", 'property "tog" is not defined'),
        ("rerun", "$TAG", "${{ github.head_ref }}", "potentially untrusted"),
        ("pypi", "packages-dir:", "folder:", 'input "folder" is not defined'),
        ("cibuildwheel", "needs: wheels", "needs: wheel", 'job "wheel" which does not exist'),
        ("key file", '"$SAMERUN_KEY"', "$SAMERUN_KEY", "shellcheck reported"),
    ],
)
def test_actionlint_refuses_a_workflow_with_one_mistake(name, right, wrong, complaint):
    done = actionlint(WORKFLOWS[name].replace(right, wrong))
    assert done.returncode == 1 and complaint in done.stdout, done.stdout


@pytest.mark.parametrize("name", [*SIGNING, "pypi", "cibuildwheel"])
def test_each_workflow_keeps_the_rules_that_the_page_gives(name):
    """actionlint accepts a workflow that breaks any of these."""
    workflow = yaml.safe_load(WORKFLOWS[name])
    triggers = workflow[True]  # YAML reads `on` as a Boolean
    assert triggers == {"push": {"tags": ["v*"]}} or list(triggers) == ["workflow_dispatch"]
    assert workflow["permissions"] == {}
    for job in workflow["jobs"].values():
        assert list(job["permissions"].values()).count("write") <= 1
        signs, uploads = (word in str(job["steps"]) for word in ("--sigstore", "pypi-publish"))
        assert ("id-token" in job["permissions"]) == (signs or uploads)
        assert uploads == (job.get("environment") == "pypi") and not (signs and uploads)
    for step in steps_of(name):
        assert "${{" not in step.get("run", "")
        assert "cache" not in str(step)


def test_a_pull_request_gets_no_secret_and_can_write_nothing():
    workflow = yaml.safe_load(WORKFLOWS["pull request"])
    assert list(workflow[True]) == ["pull_request", "push"]
    assert workflow["jobs"]["test"]["permissions"] == {"contents": "read"}
    assert "secrets." not in WORKFLOWS["pull request"]


def test_the_rerun_keeps_its_bundle_after_a_failed_step():
    assert steps_of("rerun")[-1]["if"] == "${{ !cancelled() }}"


@pytest.fixture(scope="module")
def released(key, make_greeters_project, tmp_path_factory):
    """A project after the key file's release step, which also puts its images in the cache."""
    folder = tmp_path_factory.mktemp("cookbook")
    project = make_greeters_project(folder / "project")
    project.plan(GREETERS, '[checks.greets]\ncommand = ["python", "-c", "import greeter"]')
    (step,) = [each for each in steps_of("key file") if "env" in each]
    secret = key.public_path.with_suffix("").read_text().strip()
    variables = os.environ | project.environment | {"SAMERUN_KEY": secret, "RUNNER_TEMP": folder}
    subprocess.run(["bash", "-ec", step["run"]], cwd=project.folder, env=variables, check=True)
    (project.folder / "dist/greetings.zip").rename(project.folder / "dist/initials.zip")
    return project


@pytest.mark.container
def test_the_key_files_workflow_signs_with_the_secret(released, key):
    released.samerun("verify", "dist/initials.zip", "--trust", key.public_path)


@pytest.mark.container
def test_the_publishing_recipes_hand_the_uploader_only_tested_files(project, key, tmp_path):
    """A key stands in for Sigstore, and `twine check` for each upload."""
    project.plan('name = "initials"\npython = "3.11"', HERE, python_check("import initials"))
    project.write("pyproject.toml", pyproject("initials", ["flit_core"], "flit_core.buildapi"))
    project.write("README.md", "A sample.\n")
    project.write("initials.py", "")
    project.git("init")
    project.samerun("lock")
    commit(project, tag="v1.0")
    secret = key.public_path.with_suffix("")
    variables = os.environ | project.environment | {"GITHUB_STEP_SUMMARY": tmp_path / "summary"}

    def run(script, folder):
        script = script.replace("~/release.key", str(secret))
        script = script.replace("--sigstore", f"--key {secret}")
        script = re.sub(r"--identity .*--issuer \S+", f"--trust {secret}.pub", script, flags=re.S)
        script = script.replace("twine upload", "twine check --strict")
        return subprocess.run(["bash", "-ec", script], cwd=folder, env=variables).returncode

    assert run(blocks("sh", _PUBLISHING)[0], project.folder) == 0

    jobs = yaml.safe_load(WORKFLOWS["pypi"])["jobs"]
    *_, release, artifact = jobs["release"]["steps"]
    *_, verify, upload = jobs["pypi"]["steps"]
    assert run(release["run"], project.folder) == 0
    (second_job := tmp_path / "second-job").mkdir()
    for path in artifact["with"]["path"].split():
        shutil.move(project.folder / path, second_job)
    assert run(verify["run"], second_job) == 0
    wheel, sdist = sorted((second_job / upload["with"]["packages-dir"]).iterdir())
    assert (wheel.name, sdist.name) == ("initials-1.0-py2.py3-none-any.whl", "initials-1.0.tar.gz")
    wheel.write_bytes(wheel.read_bytes() + b"\0")
    assert run(verify["run"], second_job) == 1


class Registry:
    """Docker's registry, with TLS. It is started anew beside each script, and keeps its files."""

    ADDRESS = "127.0.0.1:5000"
    START = """
        docker-registry serve "$HOME/registry.yml" > "$HOME/registry.log" 2>&1 &
        until grep -qs 'listening on' "$HOME/registry.log"; do
          kill -0 $! || { cat "$HOME/registry.log"; exit 99; }
          sleep 0.02
        done
        sh -c "$0"
    """

    def __init__(self, home, environment):
        certificates = Certificates(home)
        certificate, key = map(str, certificates.server)
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(home / "storage")}},
            "http": {"addr": self.ADDRESS, "tls": {"certificate": certificate, "key": key}},
        }
        (home / "registry.yml").write_text(yaml.safe_dump(settings))
        self._home = home
        self._environment = environment | {
            "HOME": home,
            "PATH": os.environ["PATH"],
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "REPOSITORY": f"{self.ADDRESS}/alice/initials",
            "SSL_CERT_FILE": certificates.ca,
        }

    def run(self, script, folder):
        """Run `script` with only loopback. The registry ends with the script's namespaces."""
        (self._home / "registry.log").unlink(missing_ok=True)
        # As root, skopeo keeps a cache under /var/lib.
        apart = host_with(
            "--unshare-net", "--unshare-pid", "--proc", "/proc", "--tmpfs", "/var/lib"
        )
        return subprocess.run(
            [*apart, "sh", "-c", self.START, script],
            cwd=folder,
            env=self._environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )


@pytest.mark.needs("docker-registry", "jq", "openssl", "oras", "skopeo")
class TestRegistry:
    @pytest.fixture
    def registry(self, released, tmp_path):
        (tmp_path / "home").mkdir()
        return Registry(tmp_path / "home", released.environment)

    @pytest.fixture
    def elsewhere(self, key, tmp_path):
        """The folder of someone who has only the public key."""
        (tmp_path / "elsewhere").mkdir()
        shutil.copy(key.public_path, tmp_path / "elsewhere/release.key.pub")
        return tmp_path / "elsewhere"

    def test_the_bundle_and_its_images_come_back_unchanged(self, registry, released, elsewhere):
        for script, folder in (PUSH, released.folder), (PULL, elsewhere):
            done = registry.run(script, folder)
            assert done.returncode == 0, done.stdout

        bundle = elsewhere / "pulled/initials.zip"
        assert bundle.read_bytes() == (released.folder / "dist/initials.zip").read_bytes()
        named = {
            hashlib.sha256(data).hexdigest(): data
            for path, data in read_zip(bundle).items()
            if re.fullmatch(r"images/.*/manifest\.json", path)
        }
        assert named and {each.stem for each in elsewhere.glob("*.tar")} == set(named)
        for digest, manifest in named.items():
            layers = {each["digest"] for each in json.loads(manifest)["layers"]}
            assert blob_digests(elsewhere / f"{digest}.tar") >= {f"sha256:{digest}", *layers}

    def test_an_image_pushed_without_preserve_digests_is_not_found(
        self, registry, released, elsewhere
    ):
        done = registry.run(PUSH.replace("--preserve-digests", ""), released.folder)
        assert done.returncode == 0, done.stdout
        done = registry.run(PULL, elsewhere)
        assert done.returncode and "manifest unknown" in done.stdout, done.stdout

    @pytest.mark.container
    def test_a_registry_cannot_bring_its_own_key(self, registry, released, elsewhere, keys):
        """The registry serves a bundle that we do not trust, and its key under our key's name."""
        folder = released.folder
        shutil.copy(folder / "dist/initials.zip", folder)
        shutil.copy(elsewhere / "release.key.pub", folder)
        shutil.copy(keys[1].public_path, elsewhere / "release.key.pub")
        done = registry.run('oras push "$REPOSITORY:v1.0" initials.zip release.key.pub', folder)
        assert done.returncode == 0, done.stdout
        done = registry.run(PULL, elsewhere)
        assert done.returncode == 1, done.stdout
        assert json.loads((elsewhere / "verified.json").read_text())["authentic"] is False


def blob_digests(archive):
    """The digests of an OCI archive's blobs, computed from their bytes."""
    with tarfile.open(archive) as tar:
        return {
            f"sha256:{hashlib.file_digest(tar.extractfile(each), 'sha256').hexdigest()}"
            for each in tar
            if each.isfile()
        }
