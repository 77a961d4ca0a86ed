"""Plans whose cells call a loopback provider."""

import json

from support.project import GREETERS

KEY = "sk-host-only-0123456789"

# Each argument is ROUTE:MODEL. Like many evaluations, it passes whatever the answers are.
AGENT = """
import json, os, sys, urllib.error, urllib.request

print(os.environ, "routes:", open("/proc/net/route").readlines()[1:])
for route, model in (each.split(":") for each in sys.argv[1:]):
    url = os.environ[f"SAMERUN_ROUTE_{route.upper()}"] + "/chat/completions"
    body = {"model": model, "messages": [{"role": "user", "content": os.urandom(8).hex()}]}
    try:
        answer = urllib.request.urlopen(url, json.dumps(body).encode()).read()
    except urllib.error.HTTPError as error:
        answer = error.read()
    print(answer)
open("/out/answers.txt", "wb").write(os.urandom(8))
"""


def write_agent(project, url, *calls, model="a", pinned=True, check="", head=GREETERS):
    project.environment["MODEL_KEY"] = KEY
    project.write("agent.py", AGENT)
    project.plan(
        head,
        '[checks.agent]\nsnapshots = "new"\ninputs = "agent.py"\noutputs = "answers.txt"',
        f"command = {json.dumps(['python', 'agent.py', *calls])}",
        check,
        f'[checks.agent.routes.primary]\nrole = "main"\nurl = "{url}/v1"\nmodel = "{model}"',
        'key_env = "MODEL_KEY"',
        f'version = "{model}-001"' * pinned,
        f'[checks.agent.routes.backup]\nrole = "main"\nurl = "{url}/v1"\nmodel = "b"',
        "fallback = true",
        f'[checks.agent.routes.child]\nrole = "child"\nurl = "{url}/v1"\nmodel = "c"',
        'version = "c-001"',
    )


def run(project, *arguments, **options):
    done = project.samerun("run", "--json", "--allow-routes", *arguments, **options)
    return done.cells["agent/new/3.11"]


def brief(requests):
    return [(each["route"], each["model"], each["outcome"]) for each in requests]
