"""Runs inside the Arm machine, and executes the commands that come over a serial port.

A request and its answer are each a line of JSON. Commands run as an ordinary user.
"""

import base64
import json
import subprocess
import sys

USER = 1000

with open(sys.argv[1], "r+b", buffering=0) as port:
    requests = open(port.fileno(), "rb", closefd=False)  # noqa: SIM115
    answers = open(port.fileno(), "wb", closefd=False)  # noqa: SIM115
    for line in requests:
        request = json.loads(line)
        done = subprocess.run(
            ["/bin/sh", "-c", request["command"]],
            input=base64.b64decode(request["input"]),
            env=request["variables"],
            cwd=request["variables"]["HOME"],
            user=USER,
            group=USER,
            extra_groups=[],
            capture_output=True,
        )
        streams = [base64.b64encode(stream).decode() for stream in (done.stdout, done.stderr)]
        answers.write(json.dumps([done.returncode, *streams]).encode() + b"\n")
        answers.flush()
