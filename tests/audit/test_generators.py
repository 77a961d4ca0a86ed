import random

import pytest
from packaging.requirements import Requirement

from samerun.audit.generators import parse_generator

BACK_ENDS = {
    *("wheel", "flit", "flit-core", "hatchling", "maturin", "pdm-backend", "pdm-pep517"),
    *("poetry", "poetry-core", "scikit-build-core", "setuptools", "uv-build"),
}


@pytest.mark.parametrize(
    ("text", "backend", "pin"),
    [
        ("bdist_wheel (0.37.1)", "setuptools.build_meta", "wheel==0.37.1"),
        ("setuptools (75.1.0)", "setuptools.build_meta", "setuptools==75.1.0"),
        ("flit 3.9.0", "flit_core.buildapi", "flit-core==3.9.0"),
        ("flit 1.2.1", "flit.buildapi", "flit==1.2.1"),
        ("poetry 1.0.8", "poetry.core.masonry.api", "poetry-core==1.0.8"),
        ("poetry 1.0.8", "poetry.masonry.api", "poetry==1.0.8"),
        ("uv 0.9.2", "uv_build", "uv-build==0.9.2"),
        ("bazel-wheelmaker 1.0", "setuptools.build_meta", None),
        ("hatchling @ https://example.org/a.whl", "hatchling.build", None),
        ("hatchling 1.0, evil", "hatchling.build", None),
    ],
)
def test_a_generator_names_a_release(text, backend, pin):
    generator = parse_generator(text, backend)

    assert (generator and generator.pin) == pin


def test_no_generator_gives_more_than_one_version_of_a_known_back_end():
    chance = random.Random(0)
    pieces = [*"1.0 ()@;,[]*!+-\n", "evil", "post1", "https://example.org/", "; os_name == 'a'"]
    parsed = 0
    for _ in range(5000):
        tail = "".join(chance.choices(pieces, k=chance.randrange(4)))
        text = f"{chance.choice(['flit', 'uv', 'setuptools', 'evil'])} 1{tail}"
        if generator := parse_generator(text, "flit_core.buildapi"):
            requirement = Requirement(generator.pin)
            (bound,) = requirement.specifier
            assert requirement.name in BACK_ENDS
            assert not (requirement.url or requirement.marker or requirement.extras)
            assert bound.operator == "==" and "*" not in bound.version
            parsed += 1
    assert parsed > 500
