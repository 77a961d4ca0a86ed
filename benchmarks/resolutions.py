"""Resolve much-used requirements with samerun and with pip, and compare the chosen versions.

    python3.11 benchmarks/resolutions.py [--only NAME...]

Both resolve for the Python that runs this script. pip runs the code of some sdists on this machine.
"""

import argparse
import json
import re
import tempfile
import traceback
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from common import PIP, PYTHON, Notes, call, print_totals
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from samerun import api
from samerun.errors import SamerunError

Versions = dict[str, Version]  # by project

# Each word is resolved alone. A `+` joins the requirements of a set.
PLAIN = """
    aiohttp alembic altair anthropic arrow attrs awscli azure-identity azure-storage-blob
    beautifulsoup4 black boto3 build celery click cryptography datasets django djangorestframework
    docker elasticsearch fastapi flake8 flask gevent google-api-python-client google-cloud-bigquery
    google-cloud-storage grpcio-tools gunicorn h5py hatch httpx huggingface-hub hypothesis ipython
    jinja2 jsonschema jupyterlab kubernetes langchain lxml matplotlib mkdocs-material mypy nltk nox
    numpy openai openpyxl opentelemetry-sdk pandas paramiko pillow poetry pre-commit pydantic pylint
    pymongo pytest pytest-cov pyyaml redis requests rich scikit-learn scrapy selenium sphinx
    sqlalchemy tox twine typer
"""
EXTRAS = """
    black[d,jupyter] celery[redis,sqs] coverage[toml] dask[distributed] fastapi[standard]
    httpx[http2,socks] moto[s3] psycopg[binary,pool] pydantic[email] pyjwt[crypto] requests[socks]
    requests[security] sentry-sdk[flask] sqlalchemy[asyncio] twisted[tls] uvicorn[standard]
"""
BOUNDED = """
    celery<5 django<3 flask<2 numpy<2 omegaconf<2.1 pandas<2 protobuf<4 pydantic<2 pytest<5
    pyyaml<6 sphinx<4 sqlalchemy<1.4 urllib3<2 markupsafe<2 hydra-core<1.2
"""
SETS = """
    fastapi+pydantic<2 flask+werkzeug<2.1 pandas+numpy<1.25 sphinx+docutils<0.18
    pytest-asyncio+pytest<7 httpx+h11<0.13 boto3+aiobotocore flake8+autopep8+pycodestyle<2.10
    google-api-core[grpc]+protobuf<4 requests+urllib3<1.25 mkdocs+markdown<3.3+click<8.1
    django+celery+djangorestframework+pytest-django flask>=3+werkzeug<2
"""
SDISTS = "docopt mysqlclient psycopg2 psycopg2-binary pycrypto python-ldap"
CASES = f"{PLAIN} {EXTRAS} {BOUNDED} {SETS} {SDISTS}".split()

PLAN = """\
name = "resolution"
python = "{python}"
requirements = {requirements}
{lines}

[snapshots.nothing]
path = "."
include = "empty.txt"

[checks.nothing]
command = ["true"]
"""
PLAN_LINE = re.compile(r"\b(from_source|programs) = \[.*?\]")
MORE_TRIES = 3


@dataclass
class Answer:
    versions: Versions | None = None  # None if it stopped
    said: list[str] = field(default_factory=list)  # its warnings, or why it stopped
    lines: list[str] = field(default_factory=list)  # the plan lines that it took


def with_pip(requirements: list[str], folder: Path) -> Answer:
    options = ["--dry-run", "--ignore-installed", "--report=report.json"]
    try:
        call(folder, *PIP, "install", *options, *requirements)
    except RuntimeError as error:
        return Answer(said=re.findall(r"(?im)^\s*((?:error|exception):.*)", str(error))[:2])
    chosen = [e["metadata"] for e in json.loads((folder / "report.json").read_text())["install"]]
    return Answer({canonicalize_name(each["name"]): Version(each["version"]) for each in chosen})


def with_samerun(requirements: list[str], folder: Path) -> Answer:
    """Lock a plan. Where samerun stops and prints a line for the plan, take it and lock again."""
    (folder / "empty.txt").touch()
    plan = folder / "samerun.toml"
    taken: list[str] = []
    while True:
        lines = "\n".join({line.split()[0]: line for line in taken}.values())
        plan.write_text(
            PLAN.format(python=PYTHON, requirements=json.dumps(requirements), lines=lines)
        )
        notes = Notes()
        try:
            api.lock(plan, options=api.Options(jobs=1, progress=notes))
        except SamerunError as error:
            line = PLAN_LINE.search(error.next_step)
            if not line or line[0] in taken or len(taken) == MORE_TRIES:
                return Answer(None, [f"{error.problem[-600:]} {error.next_step}"], taken)
            taken.append(line[0])
        except Exception:
            return Answer(None, [f"CRASH: {traceback.format_exc()}"], taken)
        else:
            (image,) = json.loads(
                (folder / "samerun.lock/containers/resolution.lock.json").read_text()
            )["images"]
            chosen = image["spec"]["wheels"] + [each["sdist"] for each in image["spec"]["sdists"]]
            return Answer({e["name"]: Version(e["version"]) for e in chosen}, notes.said, taken)


def compare(theirs: Answer, ours: Answer) -> tuple[str, list[str]]:
    """The kind of outcome, and the details. A difference is silent if no warning names it."""
    details = [f"took `{line}`" for line in ours.lines]
    details += [f"pip: {text}" for text in theirs.said]
    details += [f"samerun: {text}" for text in ours.said]
    if theirs.versions is None:
        return "both stop" if ours.versions is None else "only pip stops", details
    if ours.versions is None:
        return "only samerun stops", details
    differing = sorted({name for name, _ in theirs.versions.items() ^ ours.versions.items()})
    if not differing:
        return "same after plan lines" if ours.lines else "same", details
    details += [
        f"{name}: pip {theirs.versions.get(name)}, samerun {ours.versions.get(name)}"
        for name in differing
    ]
    warned = any(name in text for name in differing for text in ours.said)
    return "differs, with a warning" if warned else "DIFFERS SILENTLY", details


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="cases, or projects in them")
    only = parser.parse_args().only
    totals: Counter[str] = Counter()
    print("| requirements | pip's packages | outcome | details |\n|---|---|---|---|")
    for case in CASES:
        requirements = case.split("+")
        if only and not {case, *(Requirement(each).name for each in requirements)} & {*only}:
            continue
        with tempfile.TemporaryDirectory() as folder:
            theirs = with_pip(requirements, Path(folder))
            outcome, details = compare(theirs, with_samerun(requirements, Path(folder)))
        totals[outcome] += 1
        text = " ".join("; ".join(details).replace("|", " ").split())
        print(f"| `{case}` | {len(theirs.versions or ())} | {outcome} | {text} |", flush=True)
    print_totals(totals, "case")


if __name__ == "__main__":
    main()
