"""The options that several commands share."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from samerun import api
from samerun.errors import SamerunError
from samerun.host.terminal import is_terminal

PlanFile = Annotated[
    Path, typer.Option("--plan", metavar="FILE", help="The plan; by default samerun.toml.")
]
KeyFile = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="A private key, or the .pub file of a key in ssh-agent; by default your personal key.",
    ),
]
Sigstore = Annotated[
    bool,
    typer.Option(
        "--sigstore",
        help="Sign as this CI job, or as your login in a browser. That enters a public log.",
    ),
]
SigstoreConfig = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The trust configuration of a private Sigstore instance."),
]
Output = Annotated[
    Path | None, typer.Option(metavar="X.zip", help="Where the bundle goes; by default into dist/.")
]
Junit = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write the results as JUnit XML.")
]
Markdown = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Also write a summary for an issue or a CI page."),
]
AllowRoutes = Annotated[
    bool,
    typer.Option(
        "--allow-routes", help="Send model requests to the plan's addresses without asking first."
    ),
]
AllowDownloads = Annotated[
    bool,
    typer.Option(
        "--allow-downloads",
        help="Fetch the plan's `downloads`, Git dependencies at HTTPS addresses that need no "
        "login, and wheels that a native rerun adds, without asking first.",
    ),
]
AllowGit = Annotated[
    list[str] | None,
    typer.Option(metavar="URL", help="Fetch this Git dependency, with your logins. Repeatable."),
]
AllowPath = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FOLDER", help="Take members from this folder outside the repository. Repeatable."
    ),
]
BundlePath = Annotated[
    Path, typer.Argument(metavar="BUNDLE", help="A bundle's ZIP file, or its unpacked folder.")
]
Trust = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FILE",
        help="Signers whom you trust: a public key, one person's list of SSH keys, an "
        "allowed_signers file, or a folder of these. Repeatable.",
    ),
]
Identity = Annotated[
    list[str] | None,
    typer.Option(metavar="ID", help="A Sigstore identity that you trust, exactly. Repeatable."),
]
Issuer = Annotated[
    list[str] | None,
    typer.Option(metavar="URL", help="The issuer of every --identity, or one for each, in order."),
]
Repositories = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=URL",
        help="Where to clone a git snapshot or a Git dependency from. Repeatable.",
    ),
]
AsJson = Annotated[
    bool, typer.Option("--json", help="Print the result as one JSON document on standard output.")
]


def trusted(
    files: list[Path] | None, identities: list[str] | None, issuers: list[str] | None
) -> "list[Path | api.SigstoreIdentity]":
    """All whom `--trust`, `--identity` and `--issuer` name."""
    identities, issuers = identities or [], issuers or []
    if len(issuers) == 1 and identities:
        issuers = issuers * len(identities)
    if len(issuers) != len(identities):
        raise SamerunError(
            "--identity and --issuer go together, since any issuer could claim any identity.",
            "Give one --issuer for all identities, or one for each.",
        )
    return [*(files or ()), *map(api.SigstoreIdentity, identities, issuers)]


def consent(
    allow_routes: bool,
    allow_downloads: bool,
    allow_git: Sequence[str] | None = None,
    allow_path: Sequence[Path] | None = None,
) -> "api.Consent":
    """The user's consent: given by the options, or else asked for at a terminal."""
    given = api.Consent(
        allow_routes,
        allow_downloads=allow_downloads,
        allow_git=allow_git or (),
        allow_paths=allow_path or (),
    )
    if not is_terminal(sys.stdin):
        return given
    routes = partial(
        _ask,
        "The plan's checks would send model requests, which may cost money, to:",
        "Allow that for this plan, now and from now on?",
    )
    downloads = partial(_ask, "The plan would download:", "Allow that?")
    paths = partial(
        _ask,
        "The project takes a package from outside its repository, into cells and bundles:",
        "Allow that for this plan, now and from now on?",
    )
    return replace(given, ask=routes, ask_downloads=downloads, ask_paths=paths)


def _ask(heading: str, question: str, destinations: Sequence[object]) -> bool:
    from samerun.cli.terminal import err, plain  # noqa: PLC0415 (verify starts without rich)

    err.print(plain(heading))
    for destination in destinations:
        err.print(plain(f"  {destination}", "bold"))
    err.print(plain(f"{question} [y/N] "), end="")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def pairs(option: str, shape: str, given: Sequence[str] | None) -> dict[str, str]:
    if any("=" not in each for each in given or ()):
        raise SamerunError(f"{option} takes {shape}.", "Put the name and = before the value.")
    return dict(each.split("=", 1) for each in given or ())
