"""A loopback provider of every protocol. Its own log is the truth about what was sent."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Received:
    path: str
    headers: dict
    raw: bytes

    @property
    def id(self):
        return self.headers["x-client-request-id"]

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def model(self):
        return self.body.get("model") or self.path.rpartition("/")[2].partition(":")[0]

    @property
    def streams(self):
        return self.body.get("stream") or "streamGenerateContent" in self.path


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.received = Received(self.path, {k.lower(): v for k, v in self.headers.items()}, raw)
        with self.server.changed:
            self.server.log.append(self.received)
            act = self.server.script.pop(0) if self.server.script else self.server.default
            self.server.changed.notify_all()
        act(self)

    do_GET = do_POST

    def reply(self, status, body, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.begin(status, {"Content-Length": len(body), **(headers or {})})
        self.wfile.write(body)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def begin_stream(self):
        self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def log_message(self, *_):
        pass


class Provider(ThreadingHTTPServer):
    """`script` holds what to do with the next requests. After that, `default` answers."""

    request_queue_size = 256

    def __init__(self, host="127.0.0.1"):
        super().__init__(("127.0.0.1", 0), Handler)
        self.log, self.script, self.default = [], [], answer()
        self.changed, self.released = threading.Condition(), threading.Event()
        self.url = f"http://{host}:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.socket.close()

    def handle_error(self, *_):
        """Tests hang up on it."""

    def wait_for(self, count):
        with self.changed:
            assert self.changed.wait_for(lambda: len(self.log) >= count, 300)

    @property
    def ids(self):
        return [each.id for each in self.log]


def answer(version=None, tokens=(7, 2), first=lambda: None):
    """Say "Hello there". With `tokens` None, report no usage."""

    def act(handler):
        first()
        whole, events = parts(handler.received, version, tokens)
        if not handler.received.streams:
            return handler.reply(200, whole)
        handler.begin_stream()
        for event in (*events, b""):
            handler.chunk(event)
        return None

    return act


def fail(status, body=None, headers=None):
    body = body or {"error": {"code": status, "message": "Not now.", "type": "busy"}}
    return lambda handler: handler.reply(status, body, {"Retry-After-Ms": 1, **(headers or {})})


def hang(handler):
    handler.server.released.wait()
    handler.close_connection = True


def hang_up(handler):
    handler.close_connection = True


def break_off(handler):
    handler.begin_stream()
    handler.chunk(parts(handler.received)[1][0])
    handler.close_connection = True


def parts(received, version=None, tokens=(7, 2)):
    """The response in one piece, and as the events of a stream."""
    makers = {"chat/completions": _chat, "responses": _responses, "messages": _messages}
    makers["interactions"] = _interactions
    makers["publishers/anthropic"] = _messages
    make = next((each for end, each in makers.items() if f"/{end}" in received.path), _gemini)
    whole, events = make(version or f"{received.model}-001", tokens)
    return whole, [_event(each) for each in events]


def _event(data):
    if isinstance(data, str):
        return f"data: {data}\n\n".encode()
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\r\n\r\n".encode()


def _usage(key, names, tokens):
    return {key: dict(zip(names, tokens, strict=True))} if tokens else {}


def _chat(model, tokens):
    head = {"id": "c", "created": 1, "model": model}
    usage = _usage("usage", ["prompt_tokens", "completion_tokens"], tokens)
    message = {"role": "assistant", "content": "Hello there"}
    whole = head | usage | {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
    return whole, [
        head | {"choices": [{"index": 0, "delta": {"content": "Hello"}}]},
        head | {"choices": [{"index": 0, "delta": {"content": " there"}, "finish_reason": "stop"}]},
        head | usage | {"choices": []},
        "[DONE]",
    ]


def _responses(model, tokens):
    head = {"id": "r", "object": "response", "model": model}
    content = [{"type": "output_text", "text": "Hello there", "annotations": []}]
    output = [{"type": "message", "id": "m", "role": "assistant", "content": content}]
    usage = _usage("usage", ["input_tokens", "output_tokens"], tokens)
    whole = head | usage | {"status": "completed", "output": output}
    return whole, [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
        *({"type": "response.output_text.delta", "delta": text} for text in ("Hello", " there")),
        {"type": "response.completed", "response": whole},
    ]


def _messages(model, tokens):
    head = {"id": "m", "type": "message", "role": "assistant", "model": model}
    names = ["input_tokens", "output_tokens"]
    content = [{"type": "text", "text": "Hello there"}]
    whole = head | _usage("usage", names, tokens) | {"content": content, "stop_reason": "end_turn"}
    start = head | {"content": []} | _usage("usage", names, tokens and (tokens[0], 1))
    return whole, [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": t}}
            for t in ("Hello", " there")
        ),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}
        | _usage("usage", names[1:], tokens and tokens[1:]),
        {"type": "message_stop"},
    ]


def _gemini(model, tokens):
    def part(text, counts, **ending):
        candidate = {"content": {"role": "model", "parts": [{"text": text}]}, **ending}
        usage = _usage("usageMetadata", ["promptTokenCount", "candidatesTokenCount"], counts)
        return {"candidates": [candidate], "modelVersion": model} | usage

    return part("Hello there", tokens, finishReason="STOP"), [
        part("Hello", tokens and (tokens[0], 1)),
        part(" there", tokens, finishReason="STOP"),
    ]


def _interactions(model, tokens):
    head = {"id": "i", "model": model}
    usage = _usage("usage", ["total_input_tokens", "total_output_tokens"], tokens)
    ended = head | usage | {"status": "completed"}
    steps = [{"type": "model_output", "content": [{"type": "text", "text": "Hello there"}]}]
    return ended | {"steps": steps}, [
        {"event_type": "interaction.created", "interaction": head | {"status": "in_progress"}},
        *(
            {"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": text}}
            for text in ("Hello", " there")
        ),
        {"event_type": "interaction.completed", "interaction": ended},
        "[DONE]",
    ]


def embed(version=None, tokens=5):
    """Give each input the vector [0.5, -1.0], in OpenAI's form or in Gemini's."""

    def act(handler):
        received, vector = handler.received, [0.5, -1.0]
        if received.path.endswith("/embeddings"):
            texts = received.body["input"]
            if received.body.get("encoding_format") == "base64":
                vector = "AAAAPwAAgL8="
            count = 1 if isinstance(texts, str) else len(texts)
            data = [{"object": "embedding", "index": n, "embedding": vector} for n in range(count)]
            body = {"object": "list", "data": data, "model": version or f"{received.model}-001"}
            body["usage"] = {"prompt_tokens": tokens, "total_tokens": tokens}
        else:
            body = {"usageMetadata": {"promptTokenCount": tokens}}
            if batch := received.body.get("requests"):
                body["embeddings"] = [{"values": vector} for _ in batch]
            else:
                body["embedding"] = {"values": vector}
        handler.reply(200, body)

    return act


def stream(*events, headers=None):
    """Stream `events`: each a JSON object, the text of a `data` line, or bytes to send as is."""

    def act(handler):
        kind = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
        handler.begin(200, kind | (headers or {}))
        for each in (*events, b""):
            handler.chunk(each if isinstance(each, bytes) else _event(each))

    return act
