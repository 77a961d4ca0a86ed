"""A server that asks for a wait gets it, and half of an index is never taken for the whole."""

import bz2
import hashlib
import json
from types import SimpleNamespace

import httpx2
import pytest
import rattler
from hypothesis import given, strategies as st

from samerun.core.formats.locks import Package
from samerun.fetch import client, mirrors, retry_after
from samerun.fetch.archives import Archives
from samerun.fetch.client import Client, MirrorFailed
from samerun.fetch.index import Index, is_whole
from samerun.fetch.repodata import Listing, zstd
from samerun.fetch.settings import Mirror
from samerun.store.cache import open_cache
from support.mirror_user import repodata
from support.small_projects import ANY_CHECK, HEAD, spec_of, versions
from support.wheels import make_wheel

NOON = "Sun, 06 Nov 1994 12:00:00 GMT"
FILES = [f"toy-{number}-py3-none-any.whl" for number in (1, 2)]
LINKS = "".join(f'<a href="{name}">{name}</a><br>\n' for name in FILES)
HTML = f"<!DOCTYPE html>\n<html>\n<body>\n{LINKS}</body>\n</html>\n"
PAGES = {
    "text/html": HTML,
    "application/vnd.pypi.simple.v1+json": json.dumps({"files": [{"url": url} for url in FILES]}),
}
FRAMINGS = ["no length", "the whole's length", "the part's length", "unfinished chunks"]


@pytest.fixture
def slept(monkeypatch):
    """The pauses that were made. The client's clock moves only by them."""
    pauses = []
    clock = SimpleNamespace(sleep=pauses.append, monotonic=lambda: sum(pauses), time=lambda: 0)
    for module in (client, retry_after):
        monkeypatch.setattr(module, "time", clock)
    return pauses


def send(handler, body=b"", status=200, headers=None):
    handler.send_response_only(status)
    for name, value in (headers or {}).items():
        handler.send_header(name, value)
    handler.end_headers()
    handler.wfile.write(body)
    return True


def send_part(handler, whole, size, framing, content_type="text/html"):
    headers, part = {"Content-Type": content_type}, whole[:size]
    if framing == "unfinished chunks":
        headers["Transfer-Encoding"] = "chunked"
        part = b"%x\r\n%s\r\n" % (size, part) if size else b""
    elif framing != "no length":
        headers["Content-Length"] = size if framing == "the part's length" else len(whole)
    return send(handler, part, headers=headers)


def client_of(index, note=lambda _: None):
    return Client(Mirror([index.url], "Check it."), note)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(
    ("value", "pauses"),
    [
        ("10", [10, 10]),
        ("Sun, 06 Nov 1994 12:00:30 GMT", [30, 30]),
        ("Sunday, 06-Nov-94 12:00:30 GMT", [30, 30]),
        ("Sun Nov  6 12:00:30 1994", [30, 30]),
        *[(odd, [0.5, 2]) for odd in ("0", "-5", "soon", "²", "Sun, 06 Nov 1994 11:00:00 GMT")],
    ],
)
def test_it_waits_as_told(index, slept, status, value, pauses):
    headers = {"Retry-After": value, "Date": NOON}
    index.interfere = lambda handler: send(handler, b"ok", 200 if slept[1:] else status, headers)
    assert client_of(index).get(index.url, httpx2.Response.read) == b"ok"
    assert (slept, len(index.requests)) == (pauses, 3)


@pytest.mark.parametrize(("value", "pauses"), [("50", [50, 50]), ("3600", []), ("9" * 400, [])])
def test_the_bound_holds_for_all_requests_to_a_server(index, slept, value, pauses):
    index.interfere = lambda handler: send(handler, b"", 429, {"Retry-After": value})
    notes = []
    asking = client_of(index, notes.append)
    for project in "abc":
        with pytest.raises(MirrorFailed, match="the server is busy"):
            asking.get(index.url + project, httpx2.Response.read)
    assert (slept, len(index.requests), len(notes)) == (pauses, len(pauses) + 1, len(pauses[:1]))


def test_a_good_answer_renews_the_bound(index, slept):
    def busy_every_other_time(handler):
        return send(handler, b"ok", 429 if len(index.requests) % 2 else 200, {"Retry-After": 100})

    index.interfere = busy_every_other_time
    asking = client_of(index)
    assert [asking.get(index.url, httpx2.Response.read) for _ in range(3)] == [b"ok"] * 3
    assert slept == [100] * 3


@given(st.text(), st.text())
def test_no_header_is_a_crash(value, date):
    seconds = retry_after.seconds_asked({"Retry-After": value, "Date": date})
    assert seconds is None or seconds >= 0


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("kind", PAGES)
@pytest.mark.usefixtures("slept")
def test_a_page_that_is_cut_off_is_an_error(index, kind, framing):
    page = PAGES[kind].encode()
    after_first = page.rindex(b"<a" if kind == "text/html" else b", {")
    for size in (after_first, after_first + 9, after_first - 9):
        index.interfere = lambda handler, size=size: send_part(handler, page, size, framing, kind)
        with pytest.raises(MirrorFailed):
            Index(client_of(index), None).page(f"{index.url}toy/")
    index.interfere = lambda handler: send(handler, page, headers={"Content-Type": kind})
    assert [link.filename for link in Index(client_of(index), None).page(index.url)] == FILES


@pytest.mark.usefixtures("slept")
def test_a_bare_list_without_a_length_counts_once_it_repeats(index):
    page = LINKS.encode()
    sizes = [page.rindex(b"<a"), len(page), len(page)]
    index.interfere = lambda handler: send_part(
        handler, page, sizes.pop(0), "no length", "text/html"
    )
    assert [link.filename for link in Index(client_of(index), None).page(index.url)] == FILES
    assert not sizes


def test_no_start_of_a_page_passes_for_the_whole():
    for size in range(HTML.index("</body>")):
        assert not is_whole(HTML[:size], has_stated_end=False)
        assert "href" not in HTML[:size] or not is_whole(HTML[:size], has_stated_end=True)
    assert is_whole(LINKS, has_stated_end=True) and is_whole(HTML.upper(), has_stated_end=False)
    assert not is_whole(LINKS, has_stated_end=False)
    assert not is_whole(LINKS[:-3], has_stated_end=True)
    for size in range(LINKS.rindex("<a") + 1, LINKS.rindex("</a>") + 4):
        assert not is_whole(LINKS[:size], has_stated_end=True)
    assert not is_whole(f"<!DOCTYPE html>\n{LINKS}", has_stated_end=True)


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize(
    ("ending", "pack"), [("json", bytes), ("json.zst", zstd.compress), ("json.bz2", bz2.compress)]
)
@pytest.mark.usefixtures("slept")
def test_a_conda_index_that_is_cut_off_is_an_error(
    index, tmp_path, monkeypatch, ending, pack, framing
):
    monkeypatch.setenv("SAMERUN_CACHE", str(tmp_path / "cache"))
    whole = pack(repodata("noarch"))

    def records(size, framing):
        index.interfere = lambda handler: (
            handler.path.endswith(ending) and send_part(handler, whole, size, framing)
        )
        with open_cache(rehash=False) as cache:
            listing = Listing(client_of(index), cache, index.url, "noarch")
            return listing.records(rattler.PackageName("tzdata"))

    for size in (0, len(whole) // 2, len(whole) - 2):
        with pytest.raises(MirrorFailed):
            records(size, framing)
    assert len(records(len(whole), "no length")) == 1


@pytest.mark.container
def test_lock_asks_again_and_takes_the_newest_release(project, index):
    for version in "12":
        make_wheel(index.folder, "toy", version)

    def cut_at_first(handler):
        page = b"<html>%s</html>" % index.page("toy")
        size = page.rindex(b"<a") if len(index.requests) == 1 else len(page)
        return handler.path.endswith("/toy/") and send_part(handler, page, size, "no length")

    index.interfere = cut_at_first
    project.plan(HEAD, 'snapshots.s.pypi = "toy"', ANY_CHECK)
    project.samerun("lock")
    assert FILES[1] in (project.folder / "samerun.lock/snapshots/demo.lock.json").read_text()


@pytest.mark.container
@pytest.mark.parametrize("is_hashed", [False, True])
def test_metadata_that_is_cut_off_loses_no_dependency(project, index, is_hashed):
    make_wheel(index.folder, "toy", "1", requires=["needed"])
    make_wheel(index.folder, "needed", "1")
    whole = b"Metadata-Version: 2.1\nName: toy\nVersion: 1\nRequires-Dist: needed\n"
    stated = f"sha256={hashlib.sha256(whole).hexdigest()}" if is_hashed else "true"
    page = index.page("toy").replace(b"<a ", f'<a data-core-metadata="{stated}" '.encode())

    def interfere(handler):
        if handler.path.endswith(".metadata"):
            framing = "the part's length" if is_hashed else "no length"
            return send_part(handler, whole, whole.index(b"Requires"), framing)
        return handler.path.endswith("/toy/") and send(handler, page + b"</html>")

    index.interfere = interfere
    project.plan(HEAD, 'requirements = ["toy"]\nsnapshots.s.path = "."', ANY_CHECK)
    project.git("init")
    project.write("a.py", "")
    project.samerun("lock")
    assert versions(spec_of(project, "run", "s")["wheels"]) == {"toy": "1", "needed": "1"}


@pytest.mark.usefixtures("slept")
def test_a_locked_file_is_still_found_on_a_page_without_an_end(index, tmp_path, monkeypatch):
    wheel = make_wheel(index.folder, "toy", "1")
    facts = {"size": wheel.stat().st_size, "sha256": hashlib.sha256(wheel.read_bytes()).hexdigest()}
    package = Package(origin="pypi", name="toy", version="1", file=wheel.name, **facts)
    index.interfere = lambda handler: (
        handler.path.endswith("/toy/") and send(handler, b"<html>" + index.page("toy"))
    )
    monkeypatch.setenv("SAMERUN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(mirrors, "pip_mirror", lambda: Mirror([index.url], ""))
    with open_cache(rehash=False) as cache:
        assert Archives(cache).file(package).read() == wheel.read_bytes()
