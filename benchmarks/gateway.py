"""What the gateway adds to a request and to each chunk, and whether it loses records under load.

Client, gateway and provider are three processes on loopback. The gateway syncs its journal in
samerun's cache folder, and checks a project's files before each request, as it does in a run.
"""

import argparse
import asyncio
import json
import multiprocessing
import socket
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from multiprocessing.connection import Connection, wait
from pathlib import Path

import aiohttp
from aiohttp import web

from samerun.core.formats.cells import Cell
from samerun.core.rules import RULES
from samerun.models.consent import Binding
from samerun.models.journal import Journal, read_journal
from samerun.models.ledger import Ledger
from samerun.models.live_server import Gateway
from samerun.project.files import ProjectFiles
from samerun.project.plan import Project
from samerun.project.watch import CopiedFiles, Watch
from samerun.store.cache import cache_folder

MOST_ADDED_MS = 5
FILES_PER_FOLDER = 10
STREAMS = 100
CHUNKS = 20
CHUNK_GAP_SECONDS = 0.02
CALL = {
    "model": "a",
    "messages": [
        {"role": "system", "content": "Be brief. " * 200},
        {"role": "user", "content": "Why is that? " * 400},
    ],
    "tools": [{"type": "function", "function": {"name": f"tool_{n}"}} for n in range(10)],
}
PLAN = """
name = "benchmark"
python = "3.11"
snapshots.source = {{ path = ".", include = "source" }}
checks.agent.command = ["true"]
checks.agent.routes.main = {{ role = "main", url = "{url}", model = "a", version = "a-001" }}
"""
CELL = Cell("agent", "source", "3.11", "linux-64")


def provide(listener: socket.socket) -> None:
    ids: list[str] = []

    async def complete(request: web.Request) -> web.StreamResponse:
        ids.extend(request.headers.getall("x-client-request-id", []))
        if not (await request.json()).get("stream"):
            return web.json_response({"model": "a-001", "choices": [{"finish_reason": "stop"}]})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for _ in range(CHUNKS):
            await asyncio.sleep(CHUNK_GAP_SECONDS)
            event = json.dumps({"model": "a-001", "sent": time.monotonic()})
            await response.write(f"data: {event}\n\n".encode())
        await response.write_eof(b"data: [DONE]\n\n")
        return response

    async def log(_: web.Request) -> web.Response:
        return web.json_response(ids)

    app = web.Application()
    app.add_routes([web.post("/chat/completions", complete), web.get("/log", log)])
    web.run_app(app, sock=listener, print=None, backlog=1024)


def relay(listener: socket.socket, url: str, folder: Path, control: Connection) -> None:
    files = ProjectFiles(Project(folder / "project" / "samerun.toml"), folder)
    watch = Watch(files, CopiedFiles({}, {CELL.snapshot: files.snapshot_tree(CELL.snapshot)}, {}))
    routing = files.project.plan.checks[CELL.check].routing(CELL, RULES[3])
    assert routing
    gateway = Gateway(
        Ledger(routing, Journal(folder / "journal")),
        {"main": Binding(url, "sk-benchmark-0123456789")},
        lambda: watch.check(CELL, before_request=True).changed,
    )
    with closing(watch), gateway.serving() as serve:
        while control not in wait([listener, control]):
            serve(listener.accept()[0])


async def call(session: aiohttp.ClientSession, url: str) -> float:
    started = time.monotonic()
    async with session.post(f"{url}/chat/completions", json=CALL) as response:
        await response.read()
    return (time.monotonic() - started) * 1000


async def stream(session: aiohttp.ClientSession, url: str) -> list[float]:
    """How long after its sending each chunk arrived. The processes share one monotonic clock."""
    async with session.post(f"{url}/chat/completions", json=CALL | {"stream": True}) as response:
        return [
            (time.monotonic() - json.loads(line[5:])["sent"]) * 1000
            async for line in response.content
            if line.startswith(b"data: {")
        ]


def row(what: str, milliseconds: Sequence[float]) -> float:
    median, p99 = statistics.median(milliseconds), statistics.quantiles(milliseconds, n=100)[-1]
    print(f"{what:44}median {median:6.2f} ms   p99 {p99:6.2f} ms   n = {len(milliseconds)}")
    return median


async def measure(direct: str, through: str, requests: int) -> tuple[bool, list[str]]:
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as session:
        pairs = [
            (await call(session, direct), await call(session, through))
            for _ in range(requests + 20)
        ][20:]
        row("request, direct", [pair[0] for pair in pairs])
        row("request, through the gateway", [pair[1] for pair in pairs])
        added = row("  added", [pair[1] - pair[0] for pair in pairs])
        delays = {}
        for name, url in (("direct", direct), ("through the gateway", through)):
            alone = [delay for _ in range(5) for delay in await stream(session, url)]
            delays[url] = row(f"chunk, {name}", alone)
        crowd = await asyncio.gather(*(stream(session, through) for _ in range(STREAMS)))
        row(f"chunk, {STREAMS} streams through the gateway", [d for each in crowd for d in each])
        async with session.get(f"{direct}/log") as response:
            logged = await response.json()
    return added < MOST_ADDED_MS and delays[through] < CHUNK_GAP_SECONDS * 1000, logged


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--files", type=int, default=2000, help="in the watched project")
    arguments = parser.parse_args()
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
    direct, gateway = (f"http://127.0.0.1:{each.getsockname()[1]}" for each in listeners)
    cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_folder()) as name:
        folder = Path(name)
        (source := folder / "project" / "source").mkdir(parents=True)
        for number in range(arguments.files):
            # Each digit is one level, so no folder has more than ten subfolders.
            package = source.joinpath(*(f"part_{n}" for n in str(number // FILES_PER_FOLDER)))
            package.mkdir(parents=True, exist_ok=True)
            (package / f"module_{number}.py").write_text(f"NUMBER = {number}\n")
        source.with_name("samerun.toml").write_text(PLAN.format(url=direct))
        ours, theirs = multiprocessing.Pipe()
        provider = multiprocessing.Process(target=provide, args=[listeners[0]])
        server = multiprocessing.Process(target=relay, args=[listeners[1], direct, folder, theirs])
        provider.start()
        server.start()
        try:
            is_fast, logged = asyncio.run(measure(direct, f"{gateway}/main", arguments.requests))
        finally:
            ours.send(None)
            server.join()
            provider.terminate()
        recorded = read_journal("sha256:" + "0" * 64, folder / "journal").requests
    completed = [each.id for each in recorded if each.outcome == "completed"]
    is_whole = sorted(completed) == sorted(logged) and len(recorded) == len(logged)
    print(f"the provider logged {len(logged):,} requests; {len(completed):,} have a whole record")
    print(f"{arguments.files:,} files were watched")
    return 0 if is_fast and is_whole else 1


if __name__ == "__main__":
    sys.exit(main())
