"""The real LiteLLM proxy in front of a scripted provider, in a network with only loopback.

The provider answers as any model but `down`, for which LiteLLM falls back to `spare`.
"""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from filelock import FileLock

from support.provider import Provider, answer, fail
from support.surroundings import host_with

VERSION = "1.108.22"
PORT = 8710
URL = f"http://127.0.0.1:{PORT}/v1"
KEY = "sk-5f0c1d9e7b3a42c8a6e1f4d2b7c9038e"


def install(cache):
    """The `litellm` program. It pins its dependencies, so it gets a virtualenv of its own."""
    home = cache / f"litellm-{VERSION}-{sys.implementation.cache_tag}"
    python = home / "bin/python"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{home}.lock"):
        if not ((home / "installed").exists() and python.exists()):
            for arguments in (
                ["venv", "--clear", "--python", os.path.realpath(sys.executable), home],
                ["pip", "install", "--python", python, f"litellm[proxy]=={VERSION}"],
            ):
                subprocess.run(["uv", "--quiet", *arguments], check=True, cwd=cache)
            (home / "installed").touch()
    return home / "bin/litellm"


def within(program, folder):
    """A command prefix. Afterwards `folder`/asked lists the models that the provider was asked."""
    tests = str(Path(__file__).parents[1])
    script = f"import sys; sys.path.insert(0, {tests!r}); import {__name__} as m; m.main()"
    return [*host_with("--unshare-net"), sys.executable, "-P", "-c", script, program, folder]


def main():
    program, folder, *command = sys.argv[1:]
    folder = Path(folder)
    assert Path("/proc/net/route").read_text().splitlines()[1:] == [], "there is a network"
    with Provider() as provider, open(folder / "litellm.log", "w") as log:
        provider.default = _act
        (folder / "litellm.yaml").write_text(json.dumps(_settings(provider.url)))
        proxy = subprocess.Popen(
            [program, "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", str(PORT)],
            cwd=folder,
            env={"PATH": os.defpath, "HOME": str(folder), "LITELLM_LOCAL_MODEL_COST_MAP": "True"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        try:
            _wait_for(proxy, folder / "litellm.log")
            status = subprocess.run(command).returncode
        finally:
            proxy.kill()
            proxy.wait()
        (folder / "asked").write_text(" ".join(each.model for each in provider.log if each.raw))
    sys.exit(status)


def _act(handler):
    if not handler.received.raw:  # LiteLLM also sends GETs of its own
        return fail(404)(handler)
    return (fail(503) if handler.received.model == "down" else answer())(handler)


def _settings(url):
    upstream = {"api_base": f"{url}/v1", "api_key": "unused"}
    return {
        "model_list": [
            {"model_name": name, "litellm_params": {"model": f"openai/{name}", **upstream}}
            for name in ("up", "down", "spare")
        ],
        "router_settings": {
            "fallbacks": [{"up": ["spare"]}, {"down": ["spare"]}],
            "num_retries": 0,
            "disable_cooldowns": True,
        },
        "general_settings": {"master_key": KEY},
    }


def _wait_for(proxy, log):
    for _ in range(3000):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", PORT)) == 0:
                return
        if proxy.poll() is not None:
            break
        time.sleep(0.1)
    sys.exit(f"LiteLLM did not start:\n{log.read_text()}")
