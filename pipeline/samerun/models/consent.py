"""Decide which address and API key each model route uses.

A plan may come from a stranger, and could name any address and any environment variable. So the
user must approve both, or give them on the command line.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from samerun.core.formats.cells import Cell
from samerun.core.formats.digests import sha256_of
from samerun.core.formats.document import canonical
from samerun.core.formats.routes import check_address
from samerun.core.plan.model import Plan, Route
from samerun.core.text import short_list, without_secrets
from samerun.errors import SamerunError
from samerun.host.user_folders import data_folder
from samerun.store.atomic import write_text


@dataclass(frozen=True)
class Binding:
    """The approved address of a route, and the API key to send there. It is never stored."""

    url: str
    key: str | None = field(default=None, repr=False)
    workspace: str | None = None
    check_chooses_workspace: bool = False  # never a stranger's, as in a rerun


class Destination(NamedTuple):
    """A place that a plan wants to send model requests to, which the user must approve.

    `str()` gives a phrase for a prompt, such as "https://example.org/v1, with the key in $MY_KEY".

    Attributes:
        url: The route's base URL.
        key_env: The name of the environment variable whose value would be sent there as the API
            key, or None if the route uses no key.
    """

    url: str
    key_env: str | None

    def __str__(self) -> str:
        return f"{self.url}, with " + (f"the key in ${self.key_env}" if self.key_env else "no key")


@dataclass(frozen=True)
class Consent:
    """The user's policy for approving a plan's model routes, downloads, repositories and folders.

    A plan may come from a stranger, so samerun sends no API key and no request without
    approval. The default, `Consent()`, allows only destinations that were approved earlier for the
    same plan file. Any other raises SamerunError.

    Attributes:
        allow_all: Allow every destination without asking, like `--allow-routes`. This applies to
            one run, and is not remembered.
        ask: A function that is given the destinations that are not yet approved, and returns True
            to approve them all. The approval is remembered for this plan file.
        allow_downloads: Fetch the plan's `downloads` without asking, like `--allow-downloads`.
            It also covers Git dependencies at HTTPS addresses, which are fetched with no login,
            and the wheels that a native rerun adds.
        ask_downloads: Like `ask`, for the addresses of the downloads and Git dependencies that
            the cache lacks. This approval is not remembered.
        allow_git: The addresses of Git dependencies to fetch with your own Git settings and
            logins, like `--allow-git`.
        allow_paths: Folders outside the repository from which the project may take members, like
            `--allow-path`.
        ask_paths: Like `ask`, for such folders.
    """

    allow_all: bool = False
    ask: Callable[[Sequence[Destination]], bool] | None = None
    allow_downloads: bool = False
    ask_downloads: Callable[[Sequence[str]], bool] | None = None

    allow_git: Sequence[str] = ()
    allow_paths: Sequence[str | os.PathLike[str]] = ()
    ask_paths: Callable[[Sequence[str]], bool] | None = None

    def __post_init__(self) -> None:
        # As in a plan, a single value stands for a list of one.
        for name in ("allow_git", "allow_paths"):
            if isinstance(value := getattr(self, name), str | os.PathLike):
                object.__setattr__(self, name, [value])

    def may_log_in(self, name: str, url: str) -> bool:
        """Whether the Git dependency at `url` is fetched as the user. Raises if not even that."""
        if _repository(url) in map(_repository, self.allow_git):
            return True
        # An empty user name stands for the login of the user's session.
        is_public = bool(re.match(r"https://[^:@]", url, re.IGNORECASE))
        if is_public and self.allow_downloads:
            return False
        if self.ask_downloads and self.ask_downloads([without_secrets(url)]):
            return True
        option = shlex.join(
            ["--allow-git", _without_login(url) if is_public else without_secrets(url)]
        )
        raise SamerunError(
            f"The project takes {name} from the Git repository {without_secrets(url)}.",
            f"To fetch that, run it in a terminal and answer yes, or pass {option}"
            + (". If it needs no login, --allow-downloads will do." if is_public else ""),
        )

    def require_path(self, plan_file: Path, name: str, folder: Path) -> None:
        """Raise unless the user lets this plan take the member `name` from outside."""
        mark = _approval_mark(plan_file, [str(folder)], "approved-paths")
        if mark.exists() or any(folder.is_relative_to(Path(p).resolve()) for p in self.allow_paths):
            return
        if not (self.ask_paths and self.ask_paths([str(folder)])):
            raise SamerunError(
                f"The project takes {name} from {folder}, which is outside its repository. "
                "Its files would enter cells and bundles.",
                "To allow that, run it in a terminal and answer yes, or pass "
                + shlex.join(["--allow-path", folder.as_posix()]),
            )
        write_text(mark, f"{plan_file.resolve()!r}\n{folder!r}\n")

    def require_downloads(self, asker: str, urls: Sequence[str]) -> None:
        """Raise unless the user allows the plan or bundle `asker` to fetch these addresses."""
        if not (self.allow_downloads or (self.ask_downloads and self.ask_downloads(urls))):
            raise SamerunError(
                f"{asker} would download {short_list(urls, 20)}.",
                "To allow that, run it in a terminal and answer yes, or pass --allow-downloads.",
            )


Bindings = dict[str, dict[str, Binding]]  # by check and route
Binder = Callable[[Sequence[Cell]], Bindings]


def bind_planned(plan: Plan, plan_file: Path, consent: Consent, cells: Sequence[Cell]) -> Bindings:
    """Bind the routes of `cells` to the plan's own addresses and keys, if `consent` allows.

    No key is bound until every destination is approved.
    """
    wanted = {
        (check, name): Destination(route.url, route.key_env)
        for check, name, route in _routes(plan, (cell.check for cell in cells))
    }
    marks = {place: _approval_mark(plan_file, place) for place in wanted.values()}
    new = [place for place, mark in marks.items() if not mark.exists()]
    if new and not consent.allow_all:
        if not (consent.ask and consent.ask(new)):
            raise SamerunError(
                f"{plan_file} would send model requests to {short_list(map(str, new), 20)}.",
                "To allow that, run it in a terminal and answer yes, or pass --allow-routes.",
            )
        for place in new:
            write_text(marks[place], f"{plan_file.resolve()!r}\n{place}\n")
    bindings = _bound(wanted)
    for check, name, route in _routes(plan, bindings):
        bindings[check][name] = replace(
            bindings[check][name], workspace=route.workspace, check_chooses_workspace=True
        )
    return bindings


def bind_given(
    plan: Plan, urls: Mapping[str, str], variables: Mapping[str, str], cells: Sequence[Cell]
) -> Bindings:
    """Bind a rerun's routes to the `urls` and key `variables` that the user gave.

    The addresses and variables in a bundle's plan are never used. Both mappings are keyed by ROUTE,
    or by CHECK.ROUTE to bind one check's route differently from the others.
    """
    known = set()
    for check, name, _ in _routes(plan, plan.checks):
        known |= {name, f"{check}.{name}"}
    if unknown := {*urls, *variables} - known:
        raise SamerunError(
            f"{min(unknown)!r} is not a route of the bundle.",
            f"Its routes are: {short_list(sorted(known), 20) or 'none'}.",
        )
    for name, variable in variables.items():
        if name not in urls:
            raise SamerunError(f"--route-key {name} has no address.", f"Add --route {name}=URL.")
        if variable not in os.environ and not re.fullmatch("[A-Z][A-Z0-9]*(_[A-Z0-9]+)*", variable):
            raise SamerunError(  # it may be the key itself, so it is not repeated
                f"--route-key {name} names no environment variable that is set.",
                f"Give the variable's name and not its value, as in --route-key {name}=MY_KEY.",
            )
    wanted = {}
    for check, name, route in _routes(plan, (cell.check for cell in cells)):
        spelled = f"{check}.{name}" if f"{check}.{name}" in urls else name
        if spelled not in urls:
            no_replay = "The bundle has no recording to replay."
            if plan.checks[check].record:
                no_replay = "A check is replayed as a whole or not at all."
            raise SamerunError(
                f"The check {check!r} sends model requests on its route {name!r}. According to "
                f"the bundle, that route served {route.model} at {route.url}. {no_replay}",
                f"Say where they go: --route {name}=URL, and --route-key {name}=VARIABLE. Do so "
                f"for each of its routes: {short_list(plan.checks[check].routes, 20)}.",
            )
        # Look the key up by the same name as the URL, so it goes only where it was meant to.
        destination = Destination(urls[spelled], variables.get(spelled))
        try:
            check_address(destination.url, has_key=bool(destination.key_env))
        except ValueError as error:
            raise SamerunError(f"--route {spelled}: {error}.", "Correct it.") from None
        wanted[check, name] = destination
    return _bound(wanted)


def _routes(plan: Plan, checks: Iterable[str]) -> Iterator[tuple[str, str, Route]]:
    for check in dict.fromkeys(checks):
        for name, route in plan.checks[check].routes.items():
            yield check, name, route


def _bound(wanted: Mapping[tuple[str, str], Destination]) -> Bindings:
    bindings: Bindings = {}
    for (check, name), destination in wanted.items():
        key = _key(check, name, destination.key_env) if destination.key_env else None
        bindings.setdefault(check, {})[name] = Binding(destination.url, key)
    require_gateway(bindings)
    return bindings


def require_gateway(checks: Iterable[str]) -> None:
    """Raise if there are `checks` with routes, and the gateway's libraries are missing."""
    libraries = ("aiohttp", "aiohttp_socks")
    if (check := next(iter(checks), None)) and not all(map(find_spec, libraries)):
        raise SamerunError(
            f"The check {check!r} has routes, and the gateway is not installed.",
            "Install it: pip install 'samerun[gateway]'",
        )


def key_in(variable: str) -> str:
    """The API key in an environment variable, which is empty if that is not set."""
    return os.environ.get(variable, "").strip().removeprefix("\ufeff")


def route_keys_of(plan: Plan) -> dict[str, str]:
    """The keys of a plan's routes by variable, for keeping them out of what is published."""
    variables = [route.key_env for _, _, route in _routes(plan, plan.checks)]
    return {variable: key_in(variable) for variable in variables if variable}


def _key(check: str, route: str, variable: str) -> str:
    key = key_in(variable)
    if not re.fullmatch("[!-~]+", key):
        fault = "holds a space or a character that no key has" if key else "is not set"
        raise SamerunError(
            f"The route {route!r} of the check {check!r} takes its key from {variable}, "
            f"which {fault}.",
            f"Set {variable} to the key. No cell has been started.",
        )
    return key


def _approval_mark(
    plan_file: Path, subject: Iterable[str | None], folder: str = "approved-routes"
) -> Path:
    """Return the file whose existence means that `subject` is approved for this plan."""
    name = sha256_of(canonical([str(plan_file.resolve()), *subject]))
    return data_folder() / folder / name


def _without_login(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", url)


def _repository(url: str) -> str:
    """A repository's address, without what may differ between two spellings of it."""
    return _without_login(url).removeprefix("git+").rstrip("/").removesuffix(".git")
