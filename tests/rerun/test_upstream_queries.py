"""What the user's indexes and conda mirrors are asked about locked files, and what follows."""

import hashlib
import json
import re
import threading
import time
from contextlib import ExitStack, suppress

import msgpack
import pytest

from samerun.core.formats.locks import Package
from samerun.fetch import mirrors
from samerun.fetch.archives import Archives
from samerun.fetch.repodata import zstd
from samerun.fetch.settings import Mirror
from samerun.rerun.upstream import deadline
from samerun.rerun.upstream.decision import MOST_HASHED, Contradicted, judge
from samerun.rerun.upstream.servers import ask_servers
from samerun.store.cache import open_cache
from support.bad_servers import TRICKLING_BODY, TRICKLING_HEADERS, answering, refusing_url, silent
from support.index import LoopbackIndex

WHEEL, BUILD = "a-1.0-py3-none-any.whl", "a-1.0-h1_0.conda"
REAL, FORGED = b"real", b"fake"
CONFIRMED, REFUSED = "confirmed", "refused"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def locked(file=WHEEL, content=REAL, subdir="linux-64"):
    name, version = file.removesuffix(".tar.gz").split("-")[:2]
    kind = {"origin": "conda", "subdir": subdir} if file.endswith(".conda") else {"origin": "pypi"}
    return Package(
        name=name, version=version, file=file, size=len(content), sha256=sha256(content), **kind
    )


class User:
    """A user whose settings name only `urls` and `find_links`, for both pip and conda."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.urls, self.find_links = folder, stack, [], []
        self.cache = stack.enter_context(open_cache(rehash=False))

    def index(self, files=None, interfere=None):
        server = self.stack.enter_context(LoopbackIndex(self.folder / f"index{len(self.urls)}"))
        for name, content in (files or {}).items():
            (server.folder / name).write_bytes(content)
        server.interfere = interfere or server.interfere
        self.urls.append(server.url.rstrip("/"))
        return server

    def channel(self, listed, served, form="whole", hashes=True):
        """A channel whose linux-64 lists and serves these files."""
        paths = {f"linux-64/{file}": content for file, content in served.items()}
        for subdir, files in (("linux-64", listed), ("noarch", {})):
            records = {
                file: dict(zip(("name", "version", "build"), file[:-6].split("-"), strict=True))
                | {"build_number": 0, "depends": [], "subdir": subdir}
                | ({"sha256": sha256(content)} if hashes else {"md5": "0" * 32})
                for file, content in files.items()
            }
            listing = {"packages": {}, "packages.conda": records}
            shard = zstd.compress(msgpack.packb(listing))
            shards = {each["name"]: bytes.fromhex(sha256(shard)) for each in records.values()}
            paths |= {
                "whole": {f"{subdir}/repodata.json": json.dumps(listing).encode()},
                "shards": {
                    f"{subdir}/{sha256(shard)}.msgpack.zst": shard,
                    f"{subdir}/repodata_shards.msgpack.zst": zstd.compress(
                        msgpack.packb({"info": {}, "shards": shards})
                    ),
                },
                "none": {},
            }[form]

        def serve(handler):
            body = paths.get(handler.path.removeprefix("/index/"))
            return answering(200 if body else 404, body or b"", "application/octet-stream")(handler)

        return self.index(interfere=serve)

    def check(self, *packages, warm=True):
        """The finding on each package. With `warm`, the cache holds what a bundle would bring."""
        for content in (REAL, FORGED) * warm:
            self.cache.add([content])
        self.archives = Archives(self.cache)
        answers = ask_servers(self.archives, packages, "linux-64", lambda _: None).answers
        findings = [judge(each, answers[each]) for each in packages]
        return [
            REFUSED if isinstance(each, Contradicted) else each.why if each else CONFIRMED
            for each in findings
        ]


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMERUN_CACHE", str(tmp_path / "cache"))
    with ExitStack() as stack:
        user = User(tmp_path, stack)
        for reader in ("pip_mirror", "conda_mirror"):
            monkeypatch.setattr(
                mirrors,
                reader,
                lambda: Mirror(user.urls, "", user.find_links, proxy_variables=False),
            )
        yield user


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(deadline, "SILENCE_SECONDS", 0.8)


def downloads(server):
    return [path for path in server.requests if path.endswith((".whl", ".gz", ".conda"))]


@pytest.mark.parametrize("kind", ["sha256", "upper case", "yanked", "md5", "none", "json", "links"])
def test_every_kind_of_index_tells_its_bytes_from_a_bundles(user, kind):
    others = {"a-1.0.tar.gz": b"sdist", "a-2.0-py3-none-any.whl": b"two", "b-1.0.tar.gz": b"b"}
    index = user.index({WHEEL: REAL} | others)
    page, index.states_hashes = index.page, kind != "none"
    index.yanked = {WHEEL} if kind == "yanked" else set()
    index.uploaded = {WHEEL: "2020-01-01T00:00:00Z"} if kind == "json" else {}
    if kind == "md5":
        index.page = lambda name: re.sub(rb"sha256=\w{32}", b"md5=", page(name))
    if kind == "upper case":
        index.page = lambda name: re.sub(rb"(?<=256=)\w+", lambda m: m[0].upper(), page(name))
    if kind == "links":
        user.urls, user.find_links = [], [index.folder.as_uri()]
    expected = {
        locked(): CONFIRMED,
        locked("A-1.0.0-py3-none-any.whl"): CONFIRMED,
        locked("a-1.0.tar.gz", b"sdist"): CONFIRMED,
        locked(content=FORGED): REFUSED,
        locked("a-1.0.tar.gz", FORGED): REFUSED,
        locked("A-1.0.0-py3-none-any.whl", FORGED): REFUSED,
        locked("a-1.0-7-py3-none-any.whl", FORGED): REFUSED,
        locked(content=b"two"): REFUSED,
        locked("a-1.0.tar.gz", b"b"): REFUSED,
        locked("a-1.0-py2-none-any.whl"): (
            "the index has these bytes only as another file of the release"
        ),
        locked("a-3.0-py3-none-any.whl"): "no index has this release",
        locked("c-1.0-py3-none-any.whl"): "no index has this release",
    }
    assert dict(zip(expected, user.check(*expected), strict=True)) == expected
    assert index.requests.count("/index/a/") == (kind != "links")
    assert bool(downloads(index)) == (kind in ("md5", "none", "json"))


def test_hashing_is_bounded_in_files_and_in_bytes(user):
    index = user.index({f"a-1.0-{number}-py3-none-any.whl": REAL for number in range(40)})
    index.states_hashes = False
    assert user.check(locked(content=FORGED)) == [REFUSED]
    assert len(downloads(index)) == MOST_HASHED

    def endless(handler):
        if handler.path.endswith(".whl"):
            answering(200, content_type="application/zip")(handler)
            with suppress(OSError):
                while True:
                    handler.wfile.write(bytes(2**16))
        return handler.path.endswith(".whl")

    index.interfere = endless
    assert user.check(locked("a-1.0-1-py3-none-any.whl")) == [REFUSED]


@pytest.mark.parametrize("status", [200, 404, 500])
def test_a_listed_file_that_is_not_served_refutes_nothing(user, status):
    def notice(handler):
        return "/files/" in handler.path and answering(status, b"<p>Log in</p>")(handler)

    user.index({WHEEL: REAL}, notice).states_hashes = False
    assert user.check(locked()) == ["the index could not be read"]


@pytest.mark.parametrize("position", [0, 1])
@pytest.mark.parametrize(
    ("status", "why"),
    [(401, "declined (HTTP 401)"), (403, "declined (HTTP 403)"), (503, "could not be read")],
)
def test_an_index_that_fails_leaves_the_word_to_the_other(user, status, why, position):
    user.index({WHEEL: REAL})
    failing = user.index(interfere=answering(status))
    user.urls.insert(position, user.urls.pop())
    findings = user.check(locked(), locked(content=FORGED), locked("a-9-py3-none-any.whl"))
    assert findings == [CONFIRMED, "refused", f"the index {why}"]
    assert failing.requests.count("/index/a/") == 1


def test_a_403_for_a_project_that_an_open_index_lacks_is_no_failure(user):
    user.index(interfere=lambda got: answering(200 if got.path == "/index/" else 403)(got))
    user.index({WHEEL: REAL})
    assert user.check(locked(), locked(content=FORGED)) == [CONFIRMED, REFUSED]


def test_any_index_may_confirm(user):
    user.index({WHEEL: b"rebuilt"})
    user.index({WHEEL: REAL})
    assert user.check(locked(), locked(content=FORGED)) == [CONFIRMED, REFUSED]


def test_the_rerun_does_not_ask_for_a_page_or_a_file_again(user):
    index = user.index({}, lambda got: "Authorization" not in got.headers and answering(401)(got))
    user.urls = [index.url.replace("://", "://me:hunter2@")]
    for index.states_hashes, content in ((True, b"one"), (False, b"two")):
        (index.folder / WHEEL).write_bytes(content)
        index.requests.clear()
        assert user.check(locked(content=content)) == [CONFIRMED]
        assert user.archives.file(locked(content=content)).read() == content
        assert index.requests == ["/index/a/", f"/files/{WHEEL}"]


@pytest.mark.parametrize("warm", [True, False])
@pytest.mark.parametrize(("form", "hashes"), [("whole", True), ("shards", True), ("whole", False)])
def test_a_channel_tells_its_bytes_from_a_bundles(user, form, hashes, warm):
    listed = {BUILD: REAL, "a-2.0-h1_0.conda": b"two"}
    dropped = {"a-1.0-old_0.conda": b"old", "a-0.9-old_0.conda": b"older"}
    user.channel(listed, listed | dropped, form, hashes)
    expected = {
        locked(BUILD): CONFIRMED,
        **{locked(file, content): CONFIRMED for file, content in dropped.items()},
        **{locked(file, FORGED): REFUSED for file in (BUILD, *dropped)},
        locked(BUILD, b"two"): REFUSED,
        locked("a-1.0-mine_0.conda", FORGED): REFUSED,
        locked("A-1.00.0-h1_0.conda", FORGED): REFUSED,
        locked(BUILD, FORGED, "noarch"): REFUSED,
        locked("a-3.0-h1_0.conda", FORGED): "no conda channel has this release",
        locked("b-1.0-h1_0.conda", FORGED): "no conda channel has this release",
    }
    assert dict(zip(expected, user.check(*expected, warm=warm), strict=True)) == expected


@pytest.mark.parametrize("form", ["whole", "shards"])
def test_a_channel_is_asked_for_the_file_or_its_repodata_but_not_both(user, form):
    channel = user.channel({BUILD: REAL}, {BUILD: REAL}, form)
    assert user.check(locked(BUILD), warm=False) == [CONFIRMED]
    assert user.archives.file(locked(BUILD)).read() == REAL
    assert channel.requests == [f"/index/linux-64/{BUILD}"]
    channel.requests.clear()
    assert user.check(locked(BUILD)) == [CONFIRMED]
    assert channel.requests and not downloads(channel)


def test_a_channel_without_repodata_can_still_speak_for_its_files(user):
    channel = user.channel({}, {BUILD: REAL}, "none")
    packages = locked(BUILD), locked(BUILD, FORGED), locked("a-1.0-mine_0.conda", FORGED)
    assert user.check(*packages) == [CONFIRMED, REFUSED, "the conda channel could not be read"]
    listings = [path for path in channel.requests if "repodata" in path]
    assert len(listings) == len(set(listings))


@pytest.mark.parametrize("warm", [True, False])
def test_a_login_page_in_place_of_a_channel_refutes_nothing(user, warm):
    user.index(interfere=answering(200, b"<p>Log in</p>"))
    assert user.check(locked(BUILD), warm=warm) == ["the conda channel could not be read"]


def test_a_mirror_that_refuses_connections_leaves_the_word_to_the_next(user):
    user.urls.append(user.stack.enter_context(refusing_url()))
    user.channel({BUILD: REAL}, {})
    confirmed, forged = user.check(locked(BUILD), locked(BUILD, FORGED))
    assert confirmed == CONFIRMED and forged == "refused"


MANY = {f"p{number}-1.0-py3-none-any.whl": REAL for number in range(40)}


@pytest.mark.slow
@pytest.mark.parametrize("fault", [silent, TRICKLING_HEADERS, TRICKLING_BODY])
def test_servers_that_stall_are_given_up_together_and_once(user, hasty, fault):
    servers = [user.index(interfere=fault) for _ in range(3)]
    programs = [locked(f"p{number}-1-0.conda") for number in range(40)]
    findings = user.check(*map(locked, MANY), *programs)
    assert set(findings) == {f"the {e} could not be reached" for e in ("index", "conda channel")}
    for server in servers:
        assert len(set(server.requests)) == len(server.requests) < len(MANY) / 2
    for later in servers[1:]:  # they got their first request before their turn
        assert set(later.requests[:2]) == {"/index/p0/", "/index/noarch/repodata.json"}


@pytest.mark.parametrize("fault", [answering(504), lambda _: True], ids=["504", "hangs up"])
def test_a_server_that_only_fails_is_not_asked_about_every_package(user, fault):
    index = user.index(interfere=fault)
    assert {each[:20] for each in user.check(*map(locked, MANY))} == {"the index could not "}
    assert len(set(index.requests)) == len(index.requests) < len(MANY) / 2


def test_a_wrong_password_is_not_tried_for_every_package(user):
    index = user.index(interfere=answering(401))
    user.urls = [index.url.replace("://", "://me:hunter2@")]
    findings = user.check(*map(locked, MANY))
    assert set(findings) <= {"the index declined (HTTP 401)", "the index could not be reached"}
    assert len(index.requests) < len(MANY) / 2


@pytest.mark.slow
def test_a_stalled_index_does_not_silence_the_next(user, hasty):
    user.index(interfere=silent)
    user.index(MANY)
    assert set(user.check(*map(locked, MANY))) == {CONFIRMED}


@pytest.mark.slow
def test_an_index_that_answers_slowly_and_in_turn_is_waited_for(user, hasty):
    def in_turn(handler):
        with turn:
            time.sleep(0.2)

    turn = threading.Lock()
    user.index(MANY, in_turn)
    assert user.check(*map(locked, [*MANY][:8])) == [CONFIRMED] * 8


@pytest.mark.slow
def test_a_long_page_that_keeps_coming_is_waited_for(user, hasty):
    def slowly(handler):
        answering(200)(handler)
        for _ in range(12):
            handler.wfile.write(b" " * deadline.LEAST_BYTES)
            time.sleep(0.1)
        return handler.wfile.write(index.page("a") + b"</html>")

    index = user.index({WHEEL: REAL}, slowly)
    assert user.check(locked()) == [CONFIRMED]
