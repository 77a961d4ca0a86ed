"""The keys that name a file of a release, or repeat its build."""

import pytest
from hypothesis import given, strategies as st

from samerun.core.plan.parse import parse_plan
from samerun.errors import SamerunError

HEAD = 'name = "demo"\npython = "3.11"\n[checks.c]\ninputs = "."\ncommand = ["true"]\n'
SDIST = '[snapshots.s]\npypi = "six==1.0"\nsdist = true\n'


def download(path, source):
    return f'[downloads."{path}"]\n{source}\nsha256 = "{"0" * 64}"\n'


def parse(text):
    return parse_plan((HEAD + text).encode(), "samerun.toml")


@pytest.mark.parametrize(
    "file", ["a_b-1.0-py3-none-any.whl", "A.b-1.0.0-2-cp39-abi3-win32.whl", "a-b-1.0.tar.gz"]
)
def test_a_download_may_be_any_file_of_its_release(file):
    (package,) = parse(download(f"x/{file}", 'pypi = "A-B == 1.0"')).downloaded_packages("c")
    assert (package.name, package.version, package.file) == ("a-b", "1.0", file)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (download("six-1.0.tar.gz", ""), "exactly one of url and pypi"),
        (download("six-1.0.tar.gz", 'pypi = "six==1.0"\nurl = "http://a/b"'), "exactly one of"),
        *(
            (download("six-1.0.tar.gz", f'pypi = "{pin}"'), "must name one release")
            for pin in ("six", "six>=1.0", "six==1.*", "six===1.0", "six==1.0,<2")
        ),
        *(
            (download(path, 'pypi = "six==1.0"'), "is not a wheel or an sdist of six==1.0")
            for path in ("six-1.1.tar.gz", "six-1.0+own.zip", "ten-1.0.zip", "six-1.0.zip/data")
        ),
        (SDIST + 'build_only = "wheel"\nextras = "a"', "extras does not go with build_only"),
        (
            SDIST + 'build_only = "wheel"\n[snapshots.p]\nbase = "s"\npatch = "p"\nextras = "a"',
            "extras does not go with build_only",
        ),
        (SDIST + 'build_only = "sdist"', "goes only with git"),
        ('[snapshots.s]\npypi = "six"\nsource_date = "2020-01-01"', "needs `sdist = true`"),
        ('[snapshots.s]\npath = "."\nbuild_only = "wheel"', "does not go with path"),
    ],
)
def test_what_is_refused(text, cause):
    with pytest.raises(SamerunError, match=r"samerun\.toml, line \d+: ") as caught:
        parse(text)
    assert cause in caught.value.problem


@given(st.text("a1._-+! é%?#", max_size=8), st.sampled_from(["-py3-none-any.whl", ".tar.gz"]))
def test_a_name_that_a_plan_takes_is_one_that_a_lock_could_hold(middle, ending):
    try:
        plan = parse(download(f"six-1.0{middle}{ending}", 'pypi = "six==1.0"'))
    except SamerunError:
        return
    (package,) = plan.downloaded_packages("c")
    assert not set(package.file) & set(" é%?#")
