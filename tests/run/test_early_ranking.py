"""How the early look finds edits and ranks tests. Python's own parser is the oracle of outlines."""

import ast
import random
import sysconfig
from pathlib import Path

import pytest

from samerun.run.early.budget import is_worth_a_look, seconds_for_tests, within_budget
from samerun.run.early.outline import Outline
from samerun.run.early.ranking import Suite, rank

LIBRARY = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))


def functions_in(node, around=()):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield (*around, child.name), child
        elif isinstance(child, ast.ClassDef):
            yield from functions_in(child, (*around, child.name))
        else:
            yield from functions_in(child, around)


def edited(old, new):
    before, after = Outline(old).checksums(), Outline(new).checksums()
    names = [name for name in before | after if before.get(name) != after.get(name)]
    return [tuple(name.split(".")) for name in names]


@pytest.mark.parametrize("seed", range(4))
def test_an_outline_puts_each_function_where_python_does(seed):
    for file in random.Random(seed).sample(LIBRARY, 10):
        source = file.read_bytes()
        outline, starts = Outline(source), [0, 0]
        for line in source.split(b"\n"):
            starts.append(starts[-1] + len(line) + 1)
        for name, function in functions_in(ast.parse(source)):
            first = min(node.lineno for node in [function, *function.decorator_list])
            last = starts[function.end_lineno] + function.end_col_offset - 1
            assert outline.name_at(starts[first]) == outline.name_at(last) == name, file


@pytest.mark.parametrize("seed", range(3))
def test_any_bytes_have_an_outline(seed):
    chance = random.Random(seed)
    pieces = [b'"""', b"'''", b"'", b'"', b"\\", b"\n", b"\r\n", b"\t", b"  ", b"#", b"@", b"\xff"]
    pieces += [b"def f", b"class C", b"if x:", b"x = ", b"\0", b"."]
    for _ in range(300):
        source = b"".join(chance.choices(pieces, k=chance.randrange(30)))
        outline = Outline(source)
        assert len(outline.code) == len(source)
        for offset in range(len(source)):
            assert ".".join(outline.name_at(offset)) in outline.checksums()


def test_comments_and_empty_lines_are_no_edit_but_indentation_is():
    old = b"RATE = 1\nclass A:\n    def f(self):\n        if x:\n            y\n        z\n"
    assert edited(old, b"# Hi\n" + old.replace(b"  z", b"  # Why\n\n        z  ")) == []
    assert edited(old, old.replace(b"  z", b"      z")) == [("A", "f")]
    assert edited(old, old.replace(b"1", b"2")) == [("RATE",)]
    assert edited(old, old.replace(b"    def", b"    @cache\n    def")) == [("A", "f")]


class RandomProject:
    """Functions that call earlier ones, and tests whose names give nothing away."""

    def __init__(self, seed):
        chance = self.chance = random.Random(seed)
        self.calls, self.sources = {}, {}
        for number in range(20):
            name = f"step_{chr(97 + number) * 4}"
            self._define(f"shop/part{number % 3}.py", name, [*self.calls], chance.randrange(2))
        self.functions = [*self.calls]
        self.tests = {}
        for number in range(40):
            path, name = f"tests/test_{number % 4}.py", f"test_{number}"
            self._define(path, name, self.functions, chance.randrange(1, 3))
            self.tests[f"{path}::{name}"] = name

    def _define(self, path, name, callable_names, count):
        self.calls[name] = self.chance.sample(callable_names, min(count, len(callable_names)))
        body = "".join(f"    {callee}()\n" for callee in self.calls[name])
        text = f'def {name}():\n{body}    return "{name} ends"\n'
        self.sources[path] = self.sources.get(path, b"") + text.encode()

    def reaches(self, caller, callee):
        return caller == callee or any(self.reaches(name, callee) for name in self.calls[caller])

    def ranked_after_editing(self, names, seconds=None, root="", cutoff=0):
        sources, edits = {}, {}
        for path, old in self.sources.items():
            new = old
            for name in names:
                new = new.replace(f'"{name} ends"'.encode(), b"None")
            sources[root + path] = new
            if new != old:
                edits[root + path] = edited(old, new)
        suite = Suite(seconds or dict.fromkeys(self.tests, 0.01), sources)
        return rank(suite, sources, edits, cutoff)


@pytest.mark.parametrize("seed", range(40))
def test_just_the_tests_that_reach_an_edit_are_ranked_with_an_edited_test_first(seed):
    project = RandomProject(seed)
    function = project.chance.choice(project.functions)
    reaching = {test for test, name in project.tests.items() if project.reaches(name, function)}
    ranked = project.ranked_after_editing([function])
    assert sorted(ranked) == sorted(reaching)
    assert project.ranked_after_editing([function], root="packages/api/") == ranked
    likeliest = project.ranked_after_editing([function], cutoff=0.5)
    assert likeliest == ranked[: len(likeliest)]
    assert bool(likeliest) == bool(ranked)

    test = project.chance.choice(sorted(project.tests))
    assert project.ranked_after_editing([function, project.tests[test]])[0] == test

    if len(ranked) > 1:
        seconds = dict.fromkeys(project.tests, 0.01) | {ranked[0]: 1e9}
        assert project.ranked_after_editing([function], seconds)[-1] == ranked[0]


def test_tests_are_also_found_by_their_names_fixtures_and_data():
    sources = {
        "shop/tax.py": b"class SwissTax:\n    def _rate(self): pass\ndef other(): pass\n",
        "tests/conftest.py": b"def basket(): return other()\n",
        "tests/test_a.py": b"def test_x(basket): pass\ndef test_y(): open('rates.csv')\n",
    }
    tests = ["tests/test_a.py::test_x", "tests/test_a.py::test_y", "cases/swiss/1.txt::"]
    suite = Suite(dict.fromkeys(tests, 0.0), sources)
    assert rank(suite, sources, {"shop/tax.py": [("other",)]})[0] == tests[0]
    assert rank(suite, sources, {"tests/rates.csv": []}) == [tests[1]]
    assert rank(suite, sources, {"shop/tax.py": [("SwissTax", "_rate")]}) == [tests[2]]
    assert rank(suite, sources, {"cases/swiss/1.txt": []})[0] == tests[2]
    assert rank(suite, sources, {"shop/tax.py": []}) == []


@pytest.mark.parametrize("seed", range(10))
def test_a_look_takes_little_of_a_busy_machine_and_keeps_the_order(seed):
    chance = random.Random(seed)
    suite, cells = chance.uniform(10, 1000), chance.randrange(2, 12)
    seconds = seconds_for_tests(suite, cells, has_idle_core=False)
    assert 0 < seconds <= 0.04 * suite * cells
    assert seconds <= seconds_for_tests(suite, cells, has_idle_core=True) < suite
    durations = {f"test_{number}": chance.expovariate(2 / seconds) for number in range(50)}
    kept = within_budget(durations, durations, seconds)
    assert kept == [test for test in durations if test in kept]
    assert kept[0] == "test_0"
    assert max(durations[test] for test in kept[2:]) < seconds


def test_a_short_suite_or_a_long_preparation_gets_no_look():
    assert is_worth_a_look(10, 11)
    assert not is_worth_a_look(2, 2.5)
    assert not is_worth_a_look(10, 40)


def test_a_word_that_most_files_have_makes_no_test_suspect():
    sources = {f"forms/kind{number}.py": b"class OtherField: pass\n" for number in range(20)}
    sources["forms/date.py"] = b"class DateField: pass\n"
    tests = ["tests/test_a.py::test_any_field", "tests/test_a.py::test_date"]
    suite = Suite(dict.fromkeys(tests, 0.0), sources)
    assert rank(suite, sources, {"forms/date.py": [("DateField",)]}) == [tests[1]]
