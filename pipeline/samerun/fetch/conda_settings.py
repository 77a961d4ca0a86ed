"""Read where the user's conda or mamba would look for conda-forge, and how it would connect."""

import codecs
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from pydantic import TypeAdapter, ValidationError

from samerun.errors import SamerunError
from samerun.fetch.settings import (
    YES,
    Mirror,
    absolute_path,
    as_url,
    ca_variable,
    path_variable,
    refuse_bare_password,
    seconds,
)
from samerun.host.packages import CONDA_SETTINGS, root_folder
from samerun.host.paths import starts_with_drive
from samerun.host.process import find_program

if TYPE_CHECKING:
    import rattler

CHANNEL = "conda-forge"

_FOLDER_OF_CHANNEL = re.compile(rf"[/\\]{CHANNEL}[/\\]*$")
_SHAPES: dict[str, Any] = {
    "channels": list[str],
    "channel_alias": str,
    "custom_channels": dict[str, str],
    "custom_multichannels": dict[str, list[str]],
    "mirrored_channels": dict[str, list[str]],
    "proxy_servers": dict[str, str | None],
    "ssl_verify": str | bool,
    "client_ssl_cert": str,
    "client_ssl_cert_key": str,
    "remote_read_timeout_secs": float,
}
_ALIASES = {
    "verify_ssl": "ssl_verify",
    "client_cert": "client_ssl_cert",
    "client_cert_key": "client_ssl_cert_key",
}
_MAMBA_VARIABLES = ("channel_alias", "ssl_verify")
_NO = ("0", "false", "no", "off", "n", "non", "none", "<false>")


def conda_mirror() -> Mirror:
    """Return conda-forge's addresses and the connection settings from conda's configuration."""
    settings = _conda_settings()
    verify = str(settings.get("ssl_verify", True))
    is_path = verify.lower() not in (*YES, *_NO, "", "truststore", "<system>")
    named = absolute_path("conda's ssl_verify", verify) if is_path else None
    from_variable = ca_variable()
    cert, key = (
        absolute_path(f"conda's {name}", settings.get(name))
        for name in ("client_ssl_cert", "client_ssl_cert_key")
    )
    advice = "Check the network and conda's settings (.condarc), then try again."
    timeout = settings.get("remote_read_timeout_secs", 60)
    return Mirror(
        urls=_addresses(settings),
        advice=advice,
        # In conda too, the variable turns checking back on.
        verify=verify.lower() not in _NO or bool(from_variable),
        ca_paths=[*filter(None, (named, from_variable))],
        usual_cas=not named,
        client_cert=cert,
        client_key=key,
        proxies=settings.get("proxy_servers", {}),
        timeout=seconds("conda's remote_read_timeout_secs", timeout, advice),
    )


def _addresses(settings: dict[str, Any]) -> list[str]:
    def of(key: str) -> Any:
        return settings.get(key, {}).get(CHANNEL)

    def address(channel: str) -> str:
        refuse_bare_password(channel)
        is_location = re.match(r"[/~.]|file:|\w+://", channel) or starts_with_drive(channel)
        if not is_location:
            base = settings.get("custom_channels", {}).get(channel) or settings.get("channel_alias")
            if base and not re.match(r"file:|\w+://", base):
                refuse_bare_password(base)
                absolute_path("conda's channel_alias or custom_channels", base)
            channel = f"{base.rstrip('/')}/{channel}" if base else _public_address(channel)
        return as_url(channel).rstrip("/")

    channels = (
        of("mirrored_channels")
        or of("custom_multichannels")
        or [url for url in settings.get("channels", []) if _FOLDER_OF_CHANNEL.search(url)]
        or ([CHANNEL] if of("custom_channels") or settings.get("channel_alias") else [])
        or of("preset_mirrors")
        or [CHANNEL]
    )
    return list(dict.fromkeys(map(address, channels)))


def public_channel() -> "rattler.Channel":
    """conda-forge at the address that rattler knows."""
    import rattler  # noqa: PLC0415 (slow to import, and rarely needed here)

    # The default is the working directory, which rattler refuses unless its name is UTF-8.
    return rattler.Channel(CHANNEL, rattler.ChannelConfig(root_dir=root_folder()))


def _public_address(channel: str) -> str:
    return public_channel().base_url.rstrip("/").removesuffix(CHANNEL) + channel


def _conda_settings() -> dict[str, Any]:
    """Merge conda's settings files in its own order, and then its variables."""
    program = os.environ.get("CONDA_EXE") or find_program("conda") or ""
    found = str(Path(program).resolve().parent.parent) if os.path.isabs(program) else ""
    roots = [os.environ.get("MAMBA_ROOT_PREFIX", ""), os.environ.get("CONDA_ROOT") or found]
    prefix = os.environ.get("CONDA_PREFIX", "")
    installations = [Path(folder) for folder in (*roots, prefix)]
    settings: dict[str, Any] = {}
    final: set[str] = set()
    for path in _files(roots, prefix):
        text = _read(path)
        read = _parse(path, text)
        if "mirrored_channels" in read and path.parent in installations:
            # Miniforge ships a list of public mirrors, which must not hide the user's own mirror.
            read["preset_mirrors"] = read.pop("mirrored_channels")
        settings = _merged(settings, {key: read[key] for key in read.keys() - final})
        final |= {_ALIASES.get(key, key) for key in re.findall(r"(?m)^(\w+):.*#!final", text)}
    variables: dict[str, Any] = {
        key: [each.strip() for each in value.split(",")] if key == "channels" else value
        for tool, keys in (("MAMBA", _MAMBA_VARIABLES), ("CONDA", (*_SHAPES, *_ALIASES)))
        for key in keys
        if (value := os.environ.get(f"{tool}_{key.upper()}", "").strip())
    }
    read = _known("A CONDA_* variable", variables)
    return dict(_merged(settings, {key: read[key] for key in read.keys() - final}))


def _files(roots: list[str], prefix: str) -> Iterator[Path]:
    """Yield the settings files that exist, from the lowest rank to the highest."""

    def inside(*folders: str) -> list[Path]:
        names = (".condarc", "condarc", "condarc.d", ".mambarc")
        return [Path(folder, name) for folder in folders for name in names]

    home = os.path.expanduser("~")
    config_home = os.environ.get("XDG_CONFIG_HOME") or f"{home}/.config"
    places = [
        *inside(*CONDA_SETTINGS, *roots, f"{config_home}/conda"),
        *inside(f"{home}/.config/conda", f"{home}/.conda"),
        Path(home, ".condarc"),
        *(
            Path(folder, name)
            for folder in (f"{config_home}/mamba", f"{home}/.mamba")
            for name in (".mambarc", "mambarc", "mambarc.d")
        ),
        Path(home, ".mambarc"),
        *inside(prefix),
        *(Path(named) for name in ("CONDARC", "MAMBARC") if (named := path_variable(name))),
    ]
    # An empty or relative variable gives a path in the working directory, which is never read.
    for place in filter(Path.is_absolute, dict.fromkeys(places)):
        found = [place]
        if os.path.isdir(place):
            found = sorted([*place.glob("*.yml"), *place.glob("*.yaml")])
        yield from filter(os.path.isfile, found)


def _read(path: Path) -> str:
    content = path.read_bytes()
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")


def _parse(path: Path, text: str) -> dict[str, Any]:
    try:
        read = yaml.safe_load(text)
    # PyYAML lets Python's own errors through, for example for the date 2020-13-45.
    except (yaml.YAMLError, ValueError, AttributeError, LookupError, RecursionError):
        raise _invalid(str(path)) from None
    return _known(str(path), read or {})


def _known(origin: str, read: object) -> dict[str, Any]:
    """The settings in `read` that samerun uses, by their main names and with variables expanded."""
    if not isinstance(read, dict):
        raise _invalid(origin)
    named = {_ALIASES.get(key, key): value for key, value in read.items() if value is not None}
    try:
        return {
            key: _expanded(TypeAdapter(shape).validate_python(named[key]))
            for key, shape in _SHAPES.items()
            if key in named
        }
    except ValidationError:
        raise _invalid(origin) from None


def _invalid(origin: str) -> SamerunError:
    # The parser's own message would quote the line, and with it perhaps a password.
    return SamerunError(
        f"{origin} does not hold valid conda settings.", "Run `conda config --validate`."
    )


def _expanded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(each) for key, each in value.items()}
    if isinstance(value, list):
        return [*map(_expanded, value)]
    return os.path.expandvars(value) if isinstance(value, str) else value


def _merged(lower: Any, higher: Any) -> Any:
    """Merge as conda does: maps key by key, and lists with the higher rank's items first."""
    if isinstance(lower, dict):
        return lower | {key: _merged(lower.get(key), value) for key, value in higher.items()}
    return [*higher, *lower] if isinstance(lower, list) else higher
