"""A Windows program that leads to an engine on a loopback port, whose number is in RELAY_PORT.

With `--pipe NAME` it serves a named pipe as Docker Desktop does, until its input ends. With other
arguments it stands in for `ssh ... docker system dial-stdio`, since OpenSSH has no build here.
"""

import os
import socket
import sys
import threading
from contextlib import suppress

import pywintypes
import win32event
import win32file
import win32pipe

PIECE = 2**16


def connect():
    return socket.create_connection(("127.0.0.1", int(os.environ["RELAY_PORT"])))


def in_background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def pending():
    operation = pywintypes.OVERLAPPED()
    operation.hEvent = win32event.CreateEvent(None, True, False, None)
    return operation


def transfer(begin, pipe, buffer):
    begin(pipe, buffer, operation := pending())
    return win32file.GetOverlappedResult(pipe, operation, True)


def new_pipe(name):
    """Docker's pipes carry messages, so that an empty one can stand for the end of a stream."""
    access = win32pipe.PIPE_ACCESS_DUPLEX | win32file.FILE_FLAG_OVERLAPPED
    kind, most = win32pipe.PIPE_TYPE_MESSAGE, win32pipe.PIPE_UNLIMITED_INSTANCES
    return win32pipe.CreateNamedPipe(rf"\\.\pipe\{name}", access, kind, most, PIECE, PIECE, 0, None)


def accept_clients(name, pipe):
    while True:
        if win32pipe.ConnectNamedPipe(pipe, operation := pending()) != 535:  # connected already
            win32file.GetOverlappedResult(pipe, operation, True)
        in_background(serve_client, pipe)
        pipe = new_pipe(name)


def serve_client(pipe):
    def pass_answers():
        with suppress(OSError, pywintypes.error):
            while data := engine.recv(PIECE):
                transfer(win32file.WriteFile, pipe, data)
            transfer(win32file.WriteFile, pipe, b"")

    piece = bytearray(PIECE)
    with connect() as engine, suppress(OSError, pywintypes.error):
        in_background(pass_answers)
        while size := transfer(win32file.ReadFile, pipe, piece):
            engine.sendall(piece[:size])


def dial_stdio():
    def pass_requests():
        while data := sys.stdin.buffer.raw.read(PIECE):
            engine.sendall(data)
        os._exit(0)

    engine = connect()
    in_background(pass_requests)
    while data := engine.recv(PIECE):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    os._exit(0)


if sys.argv[1] == "--pipe":
    in_background(accept_clients, sys.argv[2], new_pipe(sys.argv[2]))
    print("listening", flush=True)
    sys.stdin.read()
else:
    assert sys.argv[-1] == "docker system dial-stdio", sys.argv
    dial_stdio()
