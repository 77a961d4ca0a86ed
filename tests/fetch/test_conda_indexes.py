"""The forms in which a channel serves its index, and what the cache keeps of it."""

import bz2
import hashlib
import json

import msgpack
import pytest

from samerun.fetch.repodata import zstd
from samerun.store.stamps import stamp_at
from support.mirror_user import NOT_FOUND, SERVER, conda_records, repodata

pytestmark = pytest.mark.needs("openssl")

SHARDS = "repodata_shards.msgpack.zst"


def sharded(subdir, spelled=bytes.fromhex):
    """By path below `subdir`: the index in the form of CEP 16."""
    files, digests = {}, {}
    for file, record in conda_records(subdir).items():
        record["sha256"] = spelled(record["sha256"])
        shard = zstd.compress(msgpack.packb({"packages": {}, "packages.conda": {file: record}}))
        digests[record["name"]] = hashlib.sha256(shard).digest()
        files[f"shards/{hashlib.sha256(shard).hexdigest()}.msgpack.zst"] = shard
    info = {"subdir": subdir, "base_url": "", "shards_base_url": "./shards/"}
    return files | {SHARDS: zstd.compress(msgpack.packb({"info": info, "shards": digests}))}


def plain(subdir):
    return {"repodata.json": repodata(subdir)}


FORMS = {
    "shards": sharded,
    "shards with hashes as lists": lambda subdir: sharded(
        subdir, lambda sha: [*bytes.fromhex(sha)]
    ),
    "shards with unreadable records": lambda subdir: sharded(subdir, len) | plain(subdir),
    "zstd in two frames": lambda subdir: {
        "repodata.json.zst": b"".join(map(zstd.compress, repodata(subdir).partition(b":")))
    },
    "bzip2": lambda subdir: {"repodata.json.bz2": bz2.compress(repodata(subdir))},
    "wrong shards": lambda subdir: (
        dict.fromkeys(sharded(subdir), zstd.compress(msgpack.packb({"packages": {}})))
        | {SHARDS: sharded(subdir)[SHARDS]}
        | plain(subdir)
    ),
    "a cut-off file beside an older one": lambda subdir: {
        "repodata.json.zst": zstd.compress(repodata(subdir))[:-9],
        "repodata.json.bz2": bz2.compress(repodata(subdir).replace(b"3.11.0", b"3.10.0")),
        **plain(subdir),
    },
    "damaged forms": lambda subdir: (
        {SHARDS: b"<html>", "repodata.json.zst": zstd.compress(repodata(subdir))[:-9]}
        | plain(subdir)
    ),
}


def serve(user, form, headers=None, credentials=""):
    def answer(request):
        subdir, _, path = request.url.partition("/conda-forge/")[2].partition("/")
        if not (body := form(subdir).get(path)):
            return NOT_FOUND
        tag = f'"{hashlib.sha256(body).hexdigest()}"'
        if request.headers.get("If-None-Match") == tag:
            return 304, b"", headers or {}
        sent.append(path)
        return 200, body, {"ETag": tag, **(headers or {})}

    sent = []
    user.network.answer = answer
    user.configure({"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "<root>/local/wheels"})
    user.configure({"CONDA_CHANNEL_ALIAS": f"http://{credentials}{SERVER}"})
    return sent


def locked(user):
    done = user.lock("--update")
    assert done.returncode == 0, done.stdout
    lock = json.loads((user.folder / "samerun.lock/containers/demo.lock.json").read_text())
    return {each["file"]: each["sha256"] for each in lock["images"][0]["spec"]["conda"]}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_packages(user, form):
    serve(user, form)
    records = conda_records("noarch") | conda_records("linux-64")
    packages = locked(user)
    assert len(packages) == len(records) - 1  # all but the other platform's sysroot
    assert packages == {file: records[file]["sha256"] for file in packages}


@pytest.mark.parametrize("form", [plain, sharded])
def test_an_index_is_downloaded_again_only_if_it_changed_or_was_damaged(user, form):
    sent = serve(user, form)
    first, once = locked(user), sorted(sent)
    assert locked(user) == first and sorted(sent) == once and user.network.seen
    for file in (user.root / "cache/repodata").iterdir():
        if file.suffix != ".stamp":
            file.write_bytes(b"damaged")
    assert locked(user) == first and sorted(sent) == sorted(once * 2)


def test_an_index_that_comes_without_a_tag_is_written_again_only_if_either_side_changed(user):
    serve(user, plain, {"ETag": ""})
    first = locked(user)
    kept = [file for file in user.root.glob("cache/repodata/*") if not file.suffix]
    stamps = [*map(stamp_at, kept)]
    assert locked(user) == first and [*map(stamp_at, kept)] == stamps and len(kept) == 2
    for file in kept:
        file.write_bytes(file.read_bytes().replace(b"3.11.0", b"3.11.9"))
    assert locked(user) == first


def test_a_fresh_index_is_not_asked_for_and_a_changed_one_replaces_it(user):
    serve(user, sharded)
    first = locked(user)
    serve(user, lambda subdir: {"repodata.json": repodata(subdir).replace(b"3.11.0", b"3.11.1")})
    assert locked(user).keys() - first.keys() == {"python-3.11.1-0_cpython.conda"}
    sent = serve(user, plain, {"Cache-Control": "public, max-age=3600"})
    assert locked(user) == first and sent
    assert locked(user) == first and user.routes("repodata.json") == set()


def test_the_index_of_a_url_with_a_secret_is_not_kept(user):
    serve(user, sharded, credentials="me:hunter2@")
    assert locked(user)
    assert all("Authorization" in each.headers for each in user.network.seen)
    assert list(user.root.glob("cache/repodata/*")) == []


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "has no repodata.json"),
        (b"<html>", "did not answer with a conda index"),
        (b'{"packages": {"bash-1-0.tar.bz2": {"name": 1}}}', "did not answer with a conda index"),
    ],
)
def test_a_channel_without_a_readable_index_is_named(user, body, words):
    serve(user, lambda subdir: {"repodata.json": body})
    done = user.lock()
    assert done.returncode == 2 and words in done.stdout and SERVER in done.stdout
