"""What users stored must open in every later release. The bundles here are never made again."""

from pathlib import Path

import pytest

from samerun import harness
from samerun.formats.document import FORMAT
from samerun.tree import manifest_of

BUNDLES = sorted((Path(__file__).parents[2] / "attestations").glob("format-*.zip"))


def test_every_format_has_its_bundle():
    assert [bundle.stem for bundle in BUNDLES] == [f"format-{n + 1}" for n in range(FORMAT)]


@pytest.mark.parametrize("bundle", BUNDLES, ids=lambda bundle: bundle.stem)
def test_it_verifies_and_reruns_to_the_same_images_and_verdicts(bundle, project, tmp_path):
    trust = ("--trust", bundle.with_suffix(".pub"))
    verified = project.samerun("verify", bundle, *trust, "--json").json
    assert (verified["as_expected"], verified["warnings"]) == (True, [])
    # An empty cache, or the layers would be those that an earlier samerun built.
    rerun = project.samerun(
        "rerun", bundle, *trust, "--json", env={"SAMERUN_CACHE": tmp_path / "c"}
    )
    assert [cell["result"] for cell in rerun.json["comparison"]["cells"]] == ["same"] * 4


def test_this_harness_is_listed_as_shipped(tmp_path):
    assert manifest_of(harness.spooled(harness.current(), tmp_path)).digest() in harness.SHIPPED
