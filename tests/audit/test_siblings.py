import pytest

from samerun.audit.siblings import are_siblings
from support.distributions import INFO, WHEEL_FILES, Shelf


@pytest.mark.parametrize(
    ("one", "other", "start", "expected"),
    [
        (
            "a.cpython-311-x86_64-linux-gnu.so",
            "a.cpython-312-x86_64-linux-gnu.so",
            b"\x7fELF",
            True,
        ),
        (f"{INFO}/sboms/a.json", f"{INFO}/sboms/a.json", b"", True),
        ("a.so", "b.so", b"\x7fELF", False),
        ("a.so", "a.so", b"#!", False),
        ("a.so.pth", "a.so.pth", b"MZ\nimport a", False),
    ],
)
def test_only_binaries_and_their_sboms_may_vary(tmp_path, one, other, start, expected):
    shelf = Shelf(tmp_path)
    first = shelf.wheel(WHEEL_FILES | {one: start + b"1"})
    second = shelf.wheel(WHEEL_FILES | {other: start + b"2"})
    assert are_siblings(first, second) is expected
