"""A scripted Gemini endpoint on loopback. Its own log is the truth about what was sent."""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

_CALL = re.compile(r"/(?P<mood>busy|calm)/v1beta/models/(?P<model>[\w-]+):generateContent")


class Logged(NamedTuple):
    id: str
    model: str
    status: int


class Provider(ThreadingHTTPServer):
    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.log: list[Logged] = []


@contextmanager
def serving(port: int) -> Iterator[Provider]:
    with Provider(port) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        try:
            yield provider
        finally:
            provider.shutdown()


def _answer(mood: str, model: str, request: dict[str, Any]) -> tuple[int, dict[str, Any]]:
    part: dict[str, Any]
    if model == "model-c":
        # Model C reports no input count, and an output count of zero: two different things.
        part, usage = {"text": "42"}, {"candidatesTokenCount": 0}
    elif "tools" not in request:
        part, usage = {"text": "sums"}, {"promptTokenCount": 21, "candidatesTokenCount": 1}
    elif (mood, model) == ("busy", "model-a"):
        return 503, {"error": {"code": 503, "message": "Overloaded.", "status": "UNAVAILABLE"}}
    else:
        part = {"functionCall": {"name": "transfer_to_agent", "args": {"agent_name": "child"}}}
        usage = {"promptTokenCount": 180, "candidatesTokenCount": 12}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return 200, {"candidates": [candidate], "modelVersion": f"{model}-001", "usageMetadata": usage}


class _Handler(BaseHTTPRequestHandler):
    server: Provider

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not (call := _CALL.fullmatch(self.path)):
            self.send_error(404)
            return
        status, answer = _answer(call["mood"], call["model"], request)
        self.server.log.append(Logged(self.headers["X-Client-Request-Id"], call["model"], status))
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass
