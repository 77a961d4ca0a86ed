import json
import runpy
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from jsonschema import Draft202012Validator

from samerun.core.formats.sealing import RELEASE
from support.simulator import BASELINE, PLAN, Simulator, payload_of, read_zip

REPOSITORY = Path(__file__).parents[3]
FOLDER = REPOSITORY / "attestations"
PLACES = {
    "image-lock": "containers/*.json",
    "snapshot-lock": "snapshots/*.json",
    "manifest": "manifests/inputs/*",
    "local-source": "manifests/snapshots/*",
    "image-listing": "images/*/files.json",
    "build-record": "builds/*/build.json",
    "verdict": "cells/*/verdict.json",
    "run-record": "cells/*/run.json",
    "envelope": "attestations/*",
}


def validator(name):
    schema = json.loads((FOLDER / f"{name}.schema.json").read_bytes())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def sboms(files):
    return {path: data for path, data in files.items() if path.endswith("sbom.cdx.json")}


def test_the_schemas_are_current():
    written = {path.name: path.read_bytes() for path in FOLDER.glob("*.schema.json")}
    generated = runpy.run_path(FOLDER / "generate.py")["schemas"]()
    assert written == generated, "Run: python attestations/generate.py"


@pytest.mark.container
@pytest.mark.parametrize(("name", "pattern"), PLACES.items())
def test_the_documents_of_a_bundle_are_valid(honest, real, name, pattern):
    files = [*honest.items(), *real.items()]
    documents = [json.loads(data) for path, data in files if fnmatchcase(path, pattern)]
    assert documents
    check = validator(name)
    for document in documents:
        check.validate(document)
        assert not check.is_valid(document | {"unknown": 1})


def test_the_release_predicate_is_valid(honest, key):
    validator("release").validate(payload_of(honest[RELEASE], key)["predicate"])


def test_plans_are_valid_as_people_write_them():
    check = validator("plan")
    check.validate(tomllib.loads((REPOSITORY / "samerun.toml").read_text()))
    check.validate(tomllib.loads(PLAN) | {"python": "3.12"})
    assert not check.is_valid(tomllib.loads(PLAN) | {"python": [3.10]})


def test_a_verdict_with_an_unknown_outcome_is_not_valid(honest):
    verdict = json.loads(honest[f"{BASELINE}/verdict.json"])
    assert not validator("verdict").is_valid(verdict | {"tests": {"x": "fine"}})


@pytest.mark.container
def test_each_sbom_is_valid_cyclonedx_and_lists_its_packages(honest, real):
    official = JsonStrictValidator(SchemaVersion.V1_6)
    assert official.validate_str('{"bomFormat": "other"}') is not None
    purls = set()
    for data in sboms(honest | real).values():
        assert official.validate_str(data.decode()) is None
        purls |= {component["purl"] for component in json.loads(data)["components"]}
    assert purls >= {
        "pkg:conda/python@3.11.9?build=h0_0_cpython&channel=conda-forge&subdir=linux-64&type=conda",
        "pkg:pypi/flit-core@3.12.0?file_name=flit_core-3.12.0-py3-none-any.whl",
        "pkg:pypi/docopt@0.6.2?file_name=docopt-0.6.2.tar.gz",
    }


def test_sboms_are_the_same_for_another_signer_on_another_day(honest, keys, tmp_path):
    later = Simulator(started="2030-01-01T00:00:00Z").release(keys[1], tmp_path / "x.zip")
    assert sboms(read_zip(later)) == sboms(honest) != {}
