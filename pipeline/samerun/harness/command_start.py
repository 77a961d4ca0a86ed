"""The launcher runs this just before a check's `command`, in the process that becomes it.

It opens the folder for the command's notes, so that no `before` command writes any. If asked, it
also notes which of the command's tools fail, since a shell's one exit status cannot say that.
"""

from __future__ import annotations

import json
import os
import struct

NOTES = "/run/command"
# Programs that only start others. What they start are the command's tools.
STARTERS = {"bash", "dash", "zsh", "fish", "make", "just", "timeout", "time", "xargs", "find"}
NOT_STARTED = (126, 127)
SYSTEM_CALLS = {"x86_64": (317, 231), "aarch64": (277, 94)}  # seccomp and exit_group
# From linux/prctl.h, linux/filter.h and linux/seccomp.h.
NO_NEW_PRIVS, SET_MODE_FILTER, NEW_LISTENER, SPEC_ALLOW, CONTINUE = 38, 1, 8, 4, 1
LOAD, JUMP_IF_EQUAL, RETURN, NOTIFY, ALLOW = 0x20, 0x15, 0x06, 0x7FC00000, 0x7FFF0000
RECEIVE, SEND = 0xC0502100, 0xC0182101


def listen_for_exits() -> int | None:
    """A descriptor on which the kernel announces each exit of this process and its descendants."""
    import ctypes

    system = os.uname()
    release = [int(part) for part in system.release.partition("-")[0].split(".")[:2]]
    if system.machine not in SYSTEM_CALLS or release < [5, 5]:  # which brought CONTINUE
        return None
    seccomp, exit_group = SYSTEM_CALLS[system.machine]
    steps = [(LOAD, 0, 0, 0), (JUMP_IF_EQUAL, 0, 1, exit_group)]
    steps += [(RETURN, 0, 0, NOTIFY), (RETURN, 0, 0, ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc, number = ctypes.CDLL(None), ctypes.c_long
    libc.prctl(NO_NEW_PRIVS, number(1), number(0), number(0), number(0))
    flags = number(NEW_LISTENER | SPEC_ALLOW)
    listener: int = libc.syscall(number(seccomp), number(SET_MODE_FILTER), flags, program)
    return listener if listener >= 0 else None


def status_field(process: int, name: bytes) -> int:
    with open(f"/proc/{process}/status", "rb") as file:
        return int(file.read().partition(b"\n" + name + b":")[2].split()[0])


def words_of(process: int) -> list[str]:
    with open(f"/proc/{process}/cmdline", "rb") as file:
        return file.read(4096).decode(errors="replace").split("\0")[:-1]


def is_starter(process: int) -> bool:
    return os.path.basename(os.readlink(f"/proc/{process}/exe")) in STARTERS


def describe(thread: int, status: int, command: int) -> dict[str, object] | None:
    """The process that is exiting, if it is a tool or a tool's own child."""
    chain, tools_above = [status_field(thread, b"Tgid")], 0
    while chain[-1] != command:
        chain.append(status_field(chain[-1], b"PPid"))
        if chain[-1] <= 1:
            return None
        tools_above += not is_starter(chain[-1])
        if tools_above > 1:
            return None
    words = words_of(thread)
    # A subshell has its parent's words. So has the shell's attempt to start a missing program.
    if len(chain) > 1 and words == words_of(chain[1]) and status not in NOT_STARTED:
        return None
    with open(f"/proc/{thread}/environ", "rb") as file:
        call = hash((len(chain), *words, os.readlink(f"/proc/{thread}/cwd"), file.read()))
    kinds = {"is_starter": is_starter(thread), "is_helper": bool(tools_above)}
    return {"chain": chain, "words": words, "call": call, "status": status, **kinds}


def note_exits(listener: int, command: int) -> None:
    """Note each failure, and each later success of the very same call. This never returns."""
    import fcntl
    from contextlib import suppress

    failed: set[object] = set()
    while True:
        with suppress(OSError):  # the process was killed meanwhile
            notice = fcntl.ioctl(listener, RECEIVE, bytes(80))
            key, thread, status = struct.unpack_from("QI20xB", notice)
            with suppress(OSError, ValueError, IndexError):
                ended = describe(thread, status, command) if status or failed else None
                if ended and (status or ended["call"] in failed):
                    failed.add(ended["call"])
                    with open(f"{NOTES}/exits.jsonl", "a") as file:
                        file.write(json.dumps(ended) + "\n")
            fcntl.ioctl(listener, SEND, struct.pack("QqiI", key, 0, 0, CONTINUE))


def main(watches_exits: bool) -> None:
    os.mkdir(NOTES)
    listener, command = listen_for_exits() if watches_exits else None, os.getpid()
    if listener is None:
        return
    open(f"{NOTES}/exits.jsonl", "x").close()
    # After two forks the watcher is no child of the command, which may wait for all of its own.
    if child := os.fork():
        os.close(listener)
        os.waitpid(child, 0)
        return
    try:
        if not os.fork():
            os.setsid()
            os.closerange(0, listener)
            os.closerange(listener + 1, 4096)
            note_exits(listener, command)
    finally:
        os._exit(0)
