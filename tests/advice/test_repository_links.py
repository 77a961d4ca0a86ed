"""The address that a package's metadata gives for its source."""

from email import message_from_string

import pytest

from samerun.advice.repositories import repository_in

OWN, OTHER = "https://github.com/team/demo", "https://github.com/team/other"


@pytest.mark.parametrize("label", ["Source", "Source Code", "GitHub: repo", "repository", "Code"])
@pytest.mark.parametrize("other", ["Code of Conduct", "Coverage: codecov", "Bug Reports"])
def test_the_link_to_the_source_wins(label, other):
    lines = f"Project-URL: {other}, {OTHER}/page\nProject-URL: {label}, {OWN}/tree/main\n"
    assert repository_in(message_from_string(lines)) == OWN
