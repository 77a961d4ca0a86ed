"""`--help` and the docs, held against the commands as they really are."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from samerun.cli import make_app
from samerun.cli.help import COMMANDS_BY_JOB

REPOSITORY = Path(__file__).parents[2]
PAGES = [
    *REPOSITORY.glob("*.md"),
    *REPOSITORY.glob("docs/**/*.md"),
    *REPOSITORY.glob("examples/*.md"),
]
COMMANDS = get_command(make_app([])).commands
OPTION = re.compile(r"(?<![\w-])--[a-z][a-z-]*")


def options_of(name):
    return {word for each in COMMANDS[name].params for word in each.opts if word.startswith("--")}


def help_of(*arguments, width=80):
    done = CliRunner().invoke(make_app(arguments), [*arguments, "--help"], terminal_width=width)
    assert done.exit_code == 0
    return done.output


@pytest.mark.parametrize("width", [50, 80])
def test_the_overview_gives_each_whole_summary_under_its_job(width):
    expected = " ".join(
        f"{job}: " + " ".join(f"{name} {COMMANDS[name].help.splitlines()[0]}" for name in names)
        for job, names in COMMANDS_BY_JOB.items()
    )
    assert expected in " ".join(help_of(width=width).split())


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_explains_every_option_in_plain_words(name):
    shown = help_of(name)
    assert options_of(name) <= set(OPTION.findall(shown))
    assert all(each.help for each in COMMANDS[name].params)
    assert not re.search(r"<\w+|\b(str|int|float|bool|Path|None|TEXT|INTEGER)\b|x>=", shown)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_examples_are_valid(name):
    examples = help_of(name).partition("Examples:\n")[2].splitlines()
    assert examples
    for example in examples:
        program, command, *arguments = shlex.split(example)
        assert (program, command) == ("samerun", name)
        COMMANDS[name].make_context(name, arguments)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_manual_lists_exactly_a_commands_options(name):
    manual = (REPOSITORY / "docs/reference/commands.md").read_text()
    section = re.search(rf"^### {name}\n(.*?)^#", manual, re.DOTALL | re.MULTILINE)[1]
    shared = OPTION.findall(section.partition("Shared options:")[2])
    assert set(OPTION.findall(section)) == options_of(name)
    assert all(f"\n| `{each}" in manual.partition("## Shared options")[2] for each in shared)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_page_gives_a_command_an_option_that_it_lacks(page):
    text = page.read_text().replace("\\\n", " ")
    uses = re.findall(rf"(?:samerun |`)({'|'.join(COMMANDS)}) ([^`\n#&|]*)", text)
    unknown = [
        f"{name} {option}"
        for name, arguments in uses
        for option in OPTION.findall(f" {arguments}".partition(" -- ")[0])
        if option not in options_of(name) | {"--help"}
    ]
    assert unknown == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
