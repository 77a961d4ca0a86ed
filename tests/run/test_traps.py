"""What real projects' suites trip over in a container."""

import pytest

from support.small_projects import WITH_PYTEST, digests, released_once, rerun, spec_of, versions

pytestmark = pytest.mark.xdist_group("traps")

SURROUNDINGS = """
    import datetime, getpass, locale, os, pathlib, socket, subprocess, sys, time, zoneinfo
    import dateutil.tz

    def test_programs():
        piped = subprocess.check_output("echo abc | sed s/b/x/ | less | grep a", shell=True)
        assert piped == b"axc\\n"

    def test_python_and_scripts_are_on_the_path():
        found = subprocess.check_output(["python", "-c", "import sys; print(sys.prefix)"])
        assert found.decode().strip() == sys.prefix
        subprocess.run(["pytest", "--version"], check=True)

    def test_time_zone():
        with open("/etc/localtime", "rb") as file:
            zoneinfo.ZoneInfo.from_file(file)
        assert time.tzname[0] == "UTC"

    def test_dateutil_can_read_the_time_zones():
        summer = datetime.datetime(2024, 7, 1, tzinfo=dateutil.tz.gettz("Europe/London"))
        assert summer.utcoffset() == datetime.timedelta(hours=1)

    def test_services_and_protocols():
        assert (socket.getservbyname("http"), socket.getprotobyname("tcp")) == (80, 6)

    def test_host_name():
        assert socket.gethostname() == "localhost"
        assert socket.gethostbyname("localhost") == "127.0.0.1"

    def test_writable_folders():
        for folder in (pathlib.Path.home(), "/var/tmp", "/tmp", "."):
            pathlib.Path(folder, "note").write_text(getpass.getuser())

    def test_locale():
        assert locale.setlocale(locale.LC_ALL, "") == os.environ["LANG"] == "C.UTF-8"
"""
VARYING = """
    import pytest
    from hypothesis import given, strategies

    @pytest.mark.parametrize("pair", [f"{n}{word}" for n, word in enumerate(set("abcdefgh"))])
    def test_parameters_from_a_set(pair):
        pass

    @given(strategies.integers())
    def test_hypothesis(number):
        with open("/out/drawn.txt", "a") as drawn:
            print(number, file=drawn)
"""
SUBTESTS = """
    import unittest

    class TestParts(unittest.TestCase):
        def test_parts(self):
            for number in (1, 2, 1):
                with self.subTest(number):
                    self.assertEqual(number, 1)
"""
PLAN = """
    name = "demo"
    python = "3.11"
    requirements = ["pytest>=9", "hypothesis", "python-dateutil"]

    [snapshots.pluggy]
    pypi = "pluggy==1.5.0"

    [checks.surroundings]
    inputs = "test_surroundings.py"
    pytest = ["-W", "error"]

    [checks.varying]
    inputs = "test_varying.py"
    pytest = []
    outputs = "drawn.txt"

    [checks.subtests]
    inputs = "test_subtests.py"
    pytest = []
    expect = [{ tests = "*", match = "2 != 1" }]

    [checks.own]
    inputs = "test_own.py"
    pytest = []

    [checks.many]
    inputs = "test_many.py"
    pytest = ["-q"]
"""


def fill(project):
    project.plan(PLAN)
    project.write("test_surroundings.py", SURROUNDINGS)
    project.write("test_varying.py", VARYING)
    project.write("test_subtests.py", SUBTESTS)
    project.write(
        "test_own.py",
        """
        from importlib.metadata import distributions

        def test_one_copy():
            assert [each.version for each in distributions(name="pluggy")] == ["1.5.0"]
        """,
    )
    project.write(
        "test_many.py",
        """
        import pytest

        @pytest.mark.parametrize("text", [f"{number:07000}" for number in range(1000)])
        def test_long_ids(text):
            pass
        """,
    )


@pytest.fixture(scope="module")
def released(make_project, shared_folder):
    return released_once(make_project, shared_folder / "traps", fill)


def outcomes(released, check):
    cell = released[1].cells[f"{check}/pluggy/3.11"]
    assert cell["status"] == "as-expected", released[1].err
    return list(cell["tests"].values())


@pytest.mark.container
def test_a_cell_has_what_suites_take_for_granted_and_gives_no_warning(released):
    assert outcomes(released, "surroundings") == ["passed"] * 8


@pytest.mark.container
def test_a_failed_subtest_fails_its_test(released):
    assert outcomes(released, "subtests") == ["failed"]


@pytest.mark.container
def test_a_snapshot_takes_the_place_of_a_dependency_of_pytest(released):
    assert outcomes(released, "own") == ["passed"]
    assert "pluggy" not in versions(spec_of(released[0], "run", "pluggy")["wheels"])


@pytest.mark.container
def test_seven_megabytes_of_outcomes(released):
    assert outcomes(released, "many") == ["passed"] * 1000


@pytest.mark.container
def test_sets_and_hypothesis_repeat(released, project):
    assert outcomes(released, "varying") == ["passed"] * 9
    assert digests(rerun(project, released[0], "--json")) == digests(released[1])


@pytest.mark.container
def test_ids_that_hold_the_time_are_reported_as_a_difference(project):
    project.plan(
        WITH_PYTEST,
        '[snapshots.one]\npypi = "greeter==1.0"\n[checks.now]\ninputs = "test_now.py"\npytest = []',
    )
    project.write(
        "test_now.py",
        """
        import time, pytest

        @pytest.mark.parametrize("now", [time.time_ns()])
        def test_now(now):
            pass
        """,
    )
    project.samerun("release")
    assert "test_now.py::test_now[" in rerun(project, project, status=1).text
