from samerun.core.judge.outcomes import END_OF_LOG
from samerun.reporting.failures import group_failures

LOG = """\
  File "<frozen runpy>", line {line}, in _run_module_as_main
  File "/usr/lib/python{python}/importlib/__init__.py", line {line}, in import_module
    {source}
  File "/src/a.py", line 3
SyntaxError: {error}
"""


def test_pythons_share_the_traceback_with_which_pytest_could_not_start():
    logs = {
        "3.11": LOG.format(line=198, python="3.11", source="run()", error="invalid syntax"),
        "3.13": LOG.format(line=203, python="3.13", source="go(1)", error="invalid syntax"),
        "3.14": LOG.format(line=203, python="3.14", source="go(1)", error="too many brackets"),
    }
    failures = group_failures({cell: {END_OF_LOG: log} for cell, log in logs.items()})
    assert [failure.cells for failure in failures] == [["3.11", "3.13"], ["3.14"]]
