"""Diffs of files that a stranger chose: they are true, bounded, and say what they leave out."""

import difflib
import random
import re

import pytest

from samerun.audit.unified import LONGEST_LINE, MOST_LINES, unified_diff


def diff(old, new):
    return unified_diff(*(re.findall(r".*\n|.+", text) for text in (old, new)))


def numbered(word, count):
    return "".join(f"{word} {number}\n" for number in range(count))


def applied(old, hunks):
    new, position = [], 0
    for line in hunks:
        if head := re.match(r"@@ -(\d+),(\d+)", line):
            start = int(head[1]) - (head[2] != "0")
            new += old[position:start]
            position = start
            continue
        if line[0] in " -":
            assert old[position] == f"{line[1:]}\n"
            position += 1
        if line[0] in " +":
            new.append(f"{line[1:]}\n")
    return new + old[position:]


def test_a_diff_leads_from_the_old_file_to_the_new_one():
    chance = random.Random(1)
    for _ in range(500):
        words = [f"{number}\n" for number in range(chance.choice([2, 10, 1000]))]
        old = chance.choices(words, k=chance.randrange(40))
        new = list(old)
        for _ in range(chance.randrange(6)):
            start = chance.randint(0, len(new))
            new[start : start + chance.randrange(3)] = chance.choices(words, k=chance.randrange(3))
        assert applied(old, unified_diff(old, new)) == new


def test_an_ordinary_change_looks_as_difflib_shows_it():
    old = numbered("line", 50)
    new = old.replace("line 7\n", "seven\n").replace("line 30\n", "line 30\nmore\n")
    wanted = difflib.unified_diff(old.splitlines(), new.splitlines(), n=2, lineterm="")
    assert diff(old, new) == list(wanted)[2:]


CODE = numbered("code", 20_000)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x = 1\n", f"x = 1{' ' * 100_000};payload(){' ' * 100_000}\n"),
        ("x = 1\n", "x = 1\n" + "\n \n" * 50_000 + "payload()\n"),
        ("a;" * 50_000, "a;" * 25_000 + "payload();" + "a;" * 25_000),
        ("", "a;" * 50_000 + "payload()"),
        (CODE, CODE.replace("code 0\n", "").replace("code 19990\n", "payload()\n")),
        (CODE, "payload()\n"),
        ("\n" * 100_000, "\n" * 50_000 + "payload()\n" + "\n" * 50_000),
    ],
    ids=["right", "below", "within", "end", "far", "after a removal", "among equal lines"],
)
def test_a_hidden_payload_is_shown_near_the_top(old, new):
    lines = diff(old, new)
    assert any(line.startswith("+") and "payload()" in line for line in lines[:50])
    assert max(map(len, lines)) < LONGEST_LINE + 20


def test_lines_that_are_left_out_are_counted():
    lines = diff("old\n", numbered("harmless", 5000) + "payload()\n")
    shown = sum(line.startswith("+") for line in lines)
    assert len(lines) == MOST_LINES + 1
    assert f"{5001 - shown:,} more added and 0 more removed" in lines[-1]


def test_blank_lines_between_two_changes_are_not_called_removed():
    blank = ["\n", " \n", "  \n", "\t\n"]
    lines = unified_diff(["a\n", *blank, "b\n"], ["A\n", *blank, "B\n"])
    assert [line[0] for line in lines] == list("@-+    -+")


def test_lines_of_blanks_are_not_called_empty():
    assert diff("", " \t \n" * 10)[1:] == ["\\ 10 lines with only 30 blanks are added"]
    assert diff("\n" * 10, "")[1:] == ["\\ 10 empty lines are removed"]


def test_characters_that_are_left_out_are_counted():
    lines = diff("", f"{'a' * 500}payload{'a' * 493}\n")
    assert lines[-1] == f"\\ {1000 - LONGEST_LINE} characters of that line are not shown"


@pytest.mark.parametrize("hidden", "\r\x0c\x1b\x85\u202e\u200b\u2028\u3164\ufe0f\U000e0101\udcff")
def test_characters_that_show_nothing_are_escaped(hidden):
    blanks = " " * 100
    added = diff("", f"# é{blanks}{hidden}{blanks}payload()\n")[1]
    assert added == f"+# é [100 blanks] {ascii(hidden)[1:-1]} [100 blanks] payload()"


def test_a_file_that_makes_difflib_cubic_is_diffed():
    old = numbered("a", 30_000)
    new = old.replace("\n", "\nb\n")
    assert diff(old, new)[:4] == ["@@ -1,30000 +1,60000 @@", " a 0", "+b", " a 1"]
