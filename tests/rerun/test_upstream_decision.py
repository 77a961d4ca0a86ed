"""The decision on a locked file, and the reading of file names on which it rests."""

import pytest
import rattler
from hypothesis import given, strategies as st

from samerun.core.formats.locks import ImageSpec, Package, SdistDependency, Source
from samerun.fetch.file_names import (
    identify,
    misnamed_in_image,
    names_its_commit,
    names_its_release,
)
from samerun.reporting.descriptions import Unchecked, unchecked_sentences
from samerun.rerun.upstream.decision import (
    MOST_HASHED,
    Answer,
    Contradicted,
    Offer,
    judge,
    worth_hashing,
)

OWN = ["a_b-1.0-py3-none-any.whl", "A.B-1.0.0-py3-none-any.whl", "a_b-0!1-py3-none-any.whl"]
SIBLINGS = ["a_b-1.0-1-py3-none-any.whl", "a_b-1.0-cp311-abi3-win32.whl", "a-b-1.0.tar.gz"]
STRANGERS = ["a_b-1.1-py3-none-any.whl", "a_b-1.0+x-py3-none-any.whl", "a-1.0.zip", "a_b-1.0.egg"]


def package(file=OWN[0], name="a-b", version="1.0", origin="pypi", **more):
    return Package(
        origin=origin, name=name, version=version, file=file, size=1, sha256="0" * 64, **more
    )


def offers(files, verdicts=(True, False, None)):
    return st.lists(st.builds(Offer, st.sampled_from(files), st.sampled_from(verdicts)), max_size=3)


ANY_OFFERS = offers(OWN + SIBLINGS + STRANGERS)
ANSWERS = st.lists(st.builds(Answer, ANY_OFFERS, st.sampled_from([None, None, "down"])), max_size=3)


def offered(answers):
    return [each for answer in answers for each in answer.offers]


@given(ANSWERS)
def test_only_the_locked_bytes_under_the_locked_name_confirm(answers):
    is_there = any(each.file in OWN and each.has_locked_bytes for each in offered(answers))
    assert (judge(package(), answers) is None) == is_there


@given(
    st.lists(st.builds(Answer, offers(OWN + SIBLINGS + STRANGERS, [False]), st.none()), max_size=3)
)
def test_a_release_without_the_locked_bytes_contradicts(answers):
    has_release = any(each.file not in STRANGERS for each in offered(answers))
    assert type(judge(package(), answers)) is (Contradicted if has_release else Unchecked)


@given(ANSWERS)
def test_an_index_that_is_down_neither_contradicts_nor_confirms(answers):
    without = judge(package(), answers)
    finding = judge(package(), [Answer(failure="it is down"), *answers])
    assert finding in (without, Unchecked(package().file, "it is down"))
    assert (finding is None) == (without is None)


def test_an_index_that_is_down_does_not_excuse_other_bytes():
    answers = [Answer(failure="it is down"), Answer([Offer(package().file, False)])]
    assert type(judge(package(), answers)) is Contradicted


@given(ANSWERS, offers(STRANGERS), st.randoms(use_true_random=False))
def test_neither_other_releases_nor_the_order_of_indexes_matter(answers, strangers, random):
    more = [*answers, Answer(strangers)]
    random.shuffle(more)
    assert judge(package(), more) == judge(package(), answers)


@given(ANY_OFFERS, st.integers(1, 40))
def test_only_a_few_files_of_the_release_that_state_no_hash_are_hashed(some, times):
    chosen = worth_hashing(package(), some * times)
    assert len(chosen) <= MOST_HASHED
    assert all(each.has_locked_bytes is None and each.file not in STRANGERS for each in chosen)
    assert not any(each.file in OWN for each in some) or all(each.file in OWN for each in chosen)


def test_a_renamed_file_is_named_unless_the_index_has_other_bytes_under_that_name():
    renamed = [Offer(SIBLINGS[1], True)]
    assert "only as another file" in judge(package(), [Answer(renamed)]).why
    assert "other bytes" in judge(package(), [Answer([*renamed, Offer(OWN[0], False)])]).cause


def test_a_local_version_of_a_real_release_is_named_as_one():
    local = package(STRANGERS[1], version="1.0+x")
    assert "local version" in judge(local, [Answer([Offer(OWN[0], False)])]).why


@pytest.mark.parametrize(
    ("entry", "agrees"),
    [
        (package(name="A_B", version="v1.0.0"), True),
        (package("A.b-1.tar.bz2"), True),
        (package(name="a"), False),
        (package(version="1.0.1"), False),
        (package(version="one"), False),
        (package(STRANGERS[1]), False),
        (package("a_b.whl"), False),
        (package("a-b-1.00-h1_0.conda", "A-B", origin="conda"), True),
        (package("a_b-1.0-h1_0.conda", origin="conda"), False),
        (package("a-b-1.1-h1_0.tar.bz2", origin="conda"), False),
        (package("a-b-1.0-h1_0.zip", origin="conda"), False),
    ],
)
def test_an_entry_must_name_the_release_of_its_file(entry, agrees):
    assert names_its_release(entry) == agrees


PARTS = st.lists(st.sampled_from(["0", "00", "1", "01", "10", "a", "0a", "1A", "1a0"]), min_size=1)
CONDA_VERSIONS = st.builds(
    lambda epoch, parts, dot, local: epoch + dot.join(parts[:2]) + local,
    *(st.sampled_from(["", "", "0!", "1!"]), PARTS),
    *(st.sampled_from("._"), st.sampled_from(["", "", "+0", "+1"])),
)


@pytest.mark.slow
@given(st.lists(CONDA_VERSIONS, min_size=12, max_size=12))
def test_conda_versions_are_one_release_exactly_if_rattler_says_so(versions):
    read = [(identify("conda", f"a-{each}-0.conda"), rattler.Version(each)) for each in versions]
    assert all((a == b) == (x == y) for a, x in read for b, y in read)


PROGRAM = package("a-b-1.0-0.conda", origin="conda", subdir="linux-64")


@pytest.mark.parametrize(
    ("place", "honest", "changes"),
    [
        ("wheels", package(), {"origin": "git"}),
        ("wheels", package(), {"file": SIBLINGS[2]}),
        ("wheels", package(), {"version": "2"}),
        ("auditwheel", package(), {"origin": "git"}),
        ("sdists", package(SIBLINGS[2]), {"origin": "git"}),
        ("sdists", package(SIBLINGS[2]), {"file": OWN[0]}),
        ("conda", PROGRAM, {"subdir": None}),
        ("conda", PROGRAM, {"subdir": "linux-aarch64"}),
        ("conda", PROGRAM, {"origin": "pypi", "file": SIBLINGS[2]}),
    ],
)
def test_an_entry_cannot_send_the_check_to_another_place(place, honest, changes):
    def misnamed(entry):
        member = SdistDependency.model_construct(sdist=entry) if place == "sdists" else entry
        members = {"conda": [], "wheels": [], "sdists": [], place: [member]}
        return list(misnamed_in_image(ImageSpec.model_construct(platform="linux-64", **members)))

    assert not misnamed(honest)
    assert misnamed(honest.model_copy(update=changes))


@pytest.mark.parametrize("changes", [{}, {"name": "a"}, {"version": "2" * 40}, {"file": OWN[0]}])
def test_the_archive_of_a_commit_is_named_after_it(changes):
    archive = package(f"{'1' * 12}-{'0' * 12}.tar", "commit", "1" * 40, "git")
    source = Source.model_construct(commit="1" * 40, archive=archive.model_copy(update=changes))
    assert names_its_commit(source) == (not changes)


def test_the_rarest_reason_is_said_first():
    offline = [Unchecked(f"f{number}", "it is down") for number in range(5)]
    assert unchecked_sentences([*offline, Unchecked("odd\x1b", "it is private")]) == [
        "Not checked against upstream, because it is private: odd\\x1b.",
        "Not checked against upstream, because it is down: f0, f1, f2 and 2 more.",
    ]


@given(st.lists(st.sampled_from("abcdefghijkl"), max_size=60))
def test_a_few_sentences_account_for_every_file(reasons):
    said = unchecked_sentences(Unchecked(f"#{n}", why) for n, why in enumerate(reasons))
    more = sum(int(each.split()[-2]) for each in said if each.endswith(" more."))
    assert len(said) <= 6 and "".join(said).count("#") + more == len(reasons)
