"""Git is the oracle: a repository made from a checkout's facts answers as the real one does."""

import os
import random
import subprocess

import pytest

from samerun.harness import samerun_checkout
from samerun.sources.checkout import describe_head
from support.small_projects import commit

QUESTIONS = [
    "describe --tags --long --dirty --match v*",
    "describe --tags --long --match core-*",
    "describe --tags --long --first-parent --match v*",
    "describe --always",
    "rev-parse HEAD",
    "rev-parse --short HEAD",
    "rev-parse --abbrev-ref HEAD",
    "rev-list --count HEAD",
    "rev-list --count --first-parent HEAD",
    "log -1 --format=%H,%aI,%cI",
    "tag --points-at HEAD",
    "for-each-ref --count=1 --sort=-creatordate --format=%(refname) refs/tags/v*",
    "ls-files",
]


def ask(folder, question, given=None):
    done = subprocess.run(
        ["git", *question.split()], cwd=folder, input=given, capture_output=True, text=True
    )
    return done.returncode, done.stdout


def random_history(chance):
    """A `git fast-import` stream: a main line with side branches merged in, and tags on it."""
    stream, mark, tags = [], 0, 0

    def add(*parents):
        nonlocal mark
        mark += 1
        stamp = f"a <a@example.org> {1_700_000_000 + 100 * mark} +0530"
        stream.append(f"commit refs/heads/main\nmark :{mark}\ncommitter {stamp}\ndata 0\n")
        stream.extend(f"{word} :{p}\n" for word, p in zip(("from", "merge"), parents, strict=False))
        stream.append(f"M 644 inline a.txt\ndata <<END\n{mark}\nEND\n")
        return mark

    line = [add()]
    for _ in range(chance.randrange(25)):
        side = [add(chance.choice(line))] if chance.random() < 0.3 else []
        side = [add(*side)] if side and chance.random() < 0.5 else side
        line.append(add(line[-1], *side))
        if chance.random() < 0.3:
            tags += 1
            name = f"{chance.choice(['v', 'core-'])}1.{tags}"
            if chance.random() < 0.5:
                stamp = f"a <a@example.org> {1_700_000_001 + 100 * mark} +0000"
                stream.append(f"tag {name}\nfrom :{line[-1]}\ntagger {stamp}\ndata 0\n")
            else:
                stream.append(f"reset refs/tags/{name}\nfrom :{line[-1]}\n\n")
    return "".join(stream)


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    (folder := tmp_path / "stand-in").mkdir()
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setattr(samerun_checkout, "TOP", str(folder))
    monkeypatch.setattr(samerun_checkout, "TRACE", str(tmp_path / "trace"))
    return folder


def make(stand_in, seed):
    chance, real = random.Random(seed), stand_in.with_name("real")
    real.mkdir()
    ask(real, f"init --initial-branch=main --object-format={chance.choice(['sha1', 'sha256'])}")
    assert ask(real, "fast-import --quiet", random_history(chance))[0] == 0
    ask(real, "reset --hard")
    if edited := chance.random() < 0.3:
        (real / "a.txt").write_text("edited")
    os.link(real / "a.txt", stand_in / "a.txt")
    head = describe_head(real, "HEAD", edited)
    samerun_checkout.make_repository({"folder": "", "head": head.data()}, ["a.txt"])
    return real


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_it_gives_the_same_answers(seed, stand_in):
    real = make(stand_in, seed)
    assert {q: ask(stand_in, q) for q in QUESTIONS} == {q: ask(real, q) for q in QUESTIONS}
    assert samerun_checkout.questions_about_history() == []


@pytest.mark.parametrize(
    "question",
    ["log", "log -1 --format=%an", "shortlog -s HEAD", "rev-list --count HEAD -- a.txt", "remote"],
)
def test_a_question_that_it_cannot_answer_is_noticed(question, stand_in):
    make(stand_in, 0)
    ask(stand_in, question)
    (noticed,) = samerun_checkout.questions_about_history()
    assert noticed.replace("'", "") == f"git {question}"


def test_only_the_nearest_tags_of_each_kind_are_published(project):
    names = ["wip/secret-plan", "v1.0", "v1.1", "v1.2", "v2.0", "b7", "b8", "b9", "nightly"]
    for name in names:
        commit(project, tag=name)
    commit(project)
    published = [tag.name for tag in describe_head(project.folder, "HEAD").tags]
    assert published == ["nightly", "b9", "b8", "v2.0", "v1.2", "v1.1"]
