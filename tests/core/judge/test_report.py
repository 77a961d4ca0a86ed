"""What people are shown of a report."""

from samerun.core.judge.report import with_captured


def test_an_exception_is_shown_once_although_python_adds_a_suggestion():
    raised = "Traceback (most recent call last):\nNameError: name 'ad' is not defined"
    printed = f"{raised}. Did you mean: 'add'?"
    assert with_captured(printed, raised) == printed
    assert with_captured("other", raised).endswith(f"not printed ---\n{raised}")
