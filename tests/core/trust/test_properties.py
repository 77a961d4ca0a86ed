import io
import json

import pytest
from hypothesis import given, settings, strategies as st

from samerun.core.trust.policy import TrustPolicy
from samerun.core.trust.verify import verify_bundle
from samerun.errors import Refused
from samerun.verify.reader import open_zip
from support import fuzz
from support.simulator import read_zip

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=250)
edits = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3)), min_size=1, max_size=3
)
odd_values = st.sampled_from(
    [None, True, 0, -1, 2**70, 1e999, "", "..", "\ud800", "\0", [], [[]], {}, {"\ud800": "x"}]
)


def mutated(data, changes):
    for place, length, insert in changes:
        at = int(place * len(data))
        data = data[:at] + insert + data[at + length :]
    return data


def places(value):
    """Every (container, key) inside a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def test_the_seeds_are_readable_zips():
    assert [len(open_zip(io.BytesIO(seed), "x.zip").sizes) for seed in fuzz.zip_seeds()] == [2] * 3


@pytest.mark.parametrize("name", fuzz.TARGETS)
@seeded
@given(data=st.data(), changes=edits)
def test_changed_bytes_are_refused_or_read_rightly(name, data, changes):
    target, seeds = fuzz.TARGETS[name]
    target(mutated(data.draw(st.sampled_from(list(seeds()))), changes))


@seeded
@given(random=st.randoms(use_true_random=True), mask=st.integers(1, 255))
def test_a_changed_zip_is_refused_unless_every_file_is_intact(honest_zip, key, random, mask):
    data = bytearray(honest_zip.read_bytes())
    data[random.randrange(len(data))] ^= mask
    try:
        verified = verify_bundle(open_zip(io.BytesIO(data), "x.zip"), TrustPolicy.of(key.public))
    except Refused:
        return
    files = read_zip(honest_zip)
    assert all(b"".join(verified.chunks(path)) == files[path] for path in verified.files.sums)


@pytest.mark.slow
@settings(seeded, max_examples=600)
@given(random=st.randoms(use_true_random=True), value=odd_values, remove=st.booleans())
def test_a_signer_who_rewrites_any_value_is_refused_in_plain_words(random, value, remove):
    documents = fuzz.signed_documents()
    path = random.choice([path for path in documents if path != "samerun.toml"])
    document = json.loads(documents[path])
    container, key = random.choice(list(places(document)))
    if remove:
        del container[key]
    else:
        container[key] = value
    text = json.dumps(document, indent=1).replace("Infinity", "1e999")
    assert fuzz.verify_rewritten(path, text.encode()) is None
