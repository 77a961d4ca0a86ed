import pytest
from hypothesis import given, strategies as st
from packaging.requirements import Requirement

from samerun.core.plan.requirements import same_requirements, standard_spelling

DOUBLED = "tomli; os_name=='posix' and ((python_version<'3.11' or os_name=='nt'))"
GROUPED = 'tomli; os_name == "posix" and (python_version < "3.11" or os_name == "nt")'
UNGROUPED = 'tomli; os_name == "posix" and python_version < "3.11" or os_name == "nt"'

comparisons = st.sampled_from(
    [
        "os_name=='posix'",
        'os.name != "a or (b"',
        "'win'not  in sys_platform",
        "'lin' in sys.platform",
        "python_version<'3.11'",
        "python_implementation == 'CPython'",
    ]
)
markers = st.recursive(
    comparisons,
    lambda inner: st.one_of(
        st.builds("({})".format, inner),
        st.builds("{} {} {}".format, inner, st.sampled_from(["and", "or"]), inner),
    ),
)


@pytest.mark.parametrize(
    ("typed", "recorded"),
    [
        ("pytest == 8.3.5", "pytest==8.3.5"),
        ("A_b[z, Y] (>=1.0.0, <2,>=1.0)", "A_b[Y,z]<2,>=1.0"),
        ("a ; ((os.name=='x'))", 'a; os_name == "x"'),
        ("a;os_name=='say \"x\"'", "a; os_name == 'say \"x\"'"),
        ("a; (extra=='A_b')", 'a; extra == "a-b"'),
        ("a;python_implementation=='x'", 'a; platform_python_implementation == "x"'),
        (DOUBLED, GROUPED),
    ],
)
def test_the_spelling_that_locks_record(typed, recorded):
    assert standard_spelling(typed) == recorded


@given(markers)
def test_the_spelling_keeps_the_meaning_and_is_stable(marker):
    spelled = standard_spelling(f"a; {marker}")
    assert standard_spelling(spelled) == spelled
    for os_name in ("posix", "nt"):
        for platform in ("linux", "win32"):
            system = {"os_name": os_name, "sys_platform": platform, "python_version": "3.12"}
            due = Requirement(f"a; {marker}").marker.evaluate(system)
            assert Requirement(spelled).marker.evaluate(system) == due


@given(markers)
def test_a_lock_that_the_installed_packaging_spelled_still_counts(marker):
    assert same_requirements([f"a; {marker}"], [str(Requirement(f"a; {marker}"))], 1)


@pytest.mark.parametrize(
    ("planned", "locked", "same"),
    [
        ([DOUBLED], [GROUPED], True),
        ([DOUBLED], [UNGROUPED], True),
        ([GROUPED], [UNGROUPED], False),
        ([UNGROUPED], [GROUPED], False),
        (["a >= 1", "a>=1"], ["a>=1"], True),
        (["a>=1"], ["a>=2"], False),
        (["a", "b"], ["a"], False),
        (["a"], "a", False),
        (["a"], ["a", 1], False),
        (["a"], ["a", "!"], False),
        ([], None, False),
    ],
)
def test_only_a_lock_of_the_same_requirements_counts(planned, locked, same):
    assert same_requirements(planned, locked, 1) is same


def test_only_a_lock_of_format_1_may_have_lost_its_parentheses():
    a, b, c = (f"os_name == '{name}'" for name in "abc")
    planned, locked = [f"x; {a} and (({b} or {c}))"], [f"x; {a} and {b} or {c}"]
    assert [same_requirements(planned, locked, number) for number in (1, 2)] == [True, False]
