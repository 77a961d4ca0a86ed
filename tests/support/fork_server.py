"""Start samerun's command line as a fork of a process that has already imported its libraries.

The suite runs some thousand commands, and imports would be a third of their time. Each still
gets a process of its own, with its own arguments, variables, folder and pipes.
"""

import atexit
import functools
import gc
import importlib
import itertools
import json
import os
import pkgutil
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

# Python reads these when it starts, so a command that has other values cannot be a fork.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "OPENSSL", "COV")
_NOT_PRELOADED = ("samerun.__main__", "samerun.cli", "samerun.cluster", "samerun.harness.")
_NOT_PRELOADED += ("samerun.sessions", "samerun.signers.sigstore")
_sending = threading.Lock()
# A fork has its server's hash seed. A rerun must agree with the run before it under another seed.
_rerun_servers = itertools.cycle([1, 2])


def run_forked(arguments, folder, environment, typed):
    """Return the command's exit status, standard output and standard error."""
    settings = frozenset(item for item in environment.items() if item[0].startswith(_READ_AT_START))
    (stdin, to_stdin), *pipes = (os.pipe() for _ in range(4))
    theirs = [stdin, *(writing for _, writing in pipes)]
    with _sending:
        request = json.dumps([arguments, str(folder), environment]).encode()
        number = next(_rerun_servers) if "rerun" in arguments[:1] else 0
        socket.send_fds(_server(settings, number)[1], [request], theirs)
    for descriptor in theirs:
        os.close(descriptor)
    with open(to_stdin, "w") as stream:
        stream.write(typed)
    with ThreadPoolExecutor(len(pipes)) as pool:
        out, err, status = pool.map(_read, [reading for reading, _ in pipes])
    return int(status), out, err


def _read(descriptor):
    with open(descriptor) as stream:
        return stream.read()


@functools.cache
def _server(settings, number):
    """A server that ends when this process closes its socket."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    others = {key: value for key, value in os.environ.items() if not key.startswith(_READ_AT_START)}
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", __file__, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            env=others | dict(settings),
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
        )
    return process, ours


def _preload():
    gc.set_threshold(500_000)
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"  # as the command does

    import samerun
    from samerun.core.formats.document import Model
    from samerun.release.pages import environments
    from samerun.version import exact_version

    for library in ("httpcore2", "rich.console", "rich.progress", "rich.table", "typer"):
        importlib.import_module(library)
    for module in pkgutil.walk_packages(samerun.__path__, "samerun."):
        if not module.name.startswith(_NOT_PRELOADED):
            importlib.import_module(module.name)
    models = [Model]
    for model in models:  # grows as it goes
        models += model.__subclasses__()
        model.model_rebuild()
    markdown, html = environments()
    for name in markdown.list_templates():
        (markdown if ".md" in name else html).get_template(name)
    exact_version()
    gc.freeze()


def _serve(connection):
    """Return a request in the process that is to run it."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so the server need not wait for its children
    while True:
        request, descriptors, _, _ = socket.recv_fds(connection, 2**20, 4)
        if not request:
            sys.exit()
        if os.fork():
            for descriptor in descriptors:
                os.close(descriptor)
            continue
        connection.close()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        *streams, status = descriptors
        if command := os.fork():
            os.write(status, b"%d" % os.waitstatus_to_exitcode(os.waitpid(command, 0)[1]))
            os._exit(0)
        for number, descriptor in enumerate(streams):
            os.dup2(descriptor, number)
        for descriptor in descriptors:
            os.close(descriptor)
        return json.loads(request)


def _leave():
    """End without freeing each module, which in a fork takes longer than most commands."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(exit_status)


if __name__ == "__main__":
    exit_status = 1  # of a traceback
    atexit.register(_leave)  # it runs last, after the threads have ended
    _preload()
    sys.argv[1:], folder, environment = _serve(socket.socket(fileno=int(sys.argv[1])))
    sys.orig_argv = [sys.executable, "-P", "-m", "samerun", *sys.argv[1:]]  # for a restart
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    try:
        runpy.run_module("samerun", run_name="__main__", alter_sys=True)
    except SystemExit as leaving:
        exit_status = leaving.code
