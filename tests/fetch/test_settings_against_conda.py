"""conda is the oracle: with the same settings, both read the same channel by the same route."""

import pytest

from support.mirror_user import OTHER_PROXY, PROXY, SERVER

pytestmark = pytest.mark.needs("openssl")

PLAIN, SECURE, FAR = f"http://{SERVER}/c", f"https://{SERVER}/c", "https://mirror.test/c"
INDEX = "/conda-forge/noarch/repodata.json"
MINIFORGE = f"""
channels: [conda-forge]
mirrored_channels:
  conda-forge: [{PLAIN}/public/conda-forge, {PLAIN}/spare/conda-forge]
"""
IN_MINIFORGE = {"CONDA_PREFIX": "<root>/home/miniforge", "~/miniforge/.condarc": MINIFORGE}

# The settings, and the route: proxy, channel, and whether a client certificate is shown.
ROUTES = {
    "Miniforge's mirrors beside the user's channel_alias": (
        IN_MINIFORGE | {"~/.condarc": f"channel_alias: {PLAIN}"},
        ("direct", PLAIN, False),
    ),
    "channels in two files": (
        {
            "~/.condarc": f"channels: [{PLAIN}/conda-forge]",
            "~/env/.condarc": f"channels: [{PLAIN}/other]",
            "CONDA_PREFIX": "<root>/home/env",
        },
        ("direct", PLAIN, False),
    ),
    "a client certificate with a key, and a folder of authorities": (
        {
            "~/.condarc": f"channel_alias: {SECURE}\nssl_verify: <folder>\n"
            "client_ssl_cert: <client>\nclient_ssl_cert_key: ${KEY}",
            "KEY": "<key>",
        },
        ("direct", SECURE, True),
    ),
    "maps merge across condarc.d, and a host's proxy outranks the rest": (
        {
            "~/.conda/condarc.d/a.yml": f"proxy_servers: {{'https://mirror.test': 'http://{PROXY}'}}",
            "~/.conda/condarc.d/b.yaml": f"custom_channels: {{conda-forge: '{FAR}'}}",
            "~/.condarc": f"proxy_servers: {{https: 'http://{OTHER_PROXY}'}}\nssl_verify: <ca>\n"
            f"custom_channels: {{other: '{PLAIN}'}}",
            "no_proxy": "mirror.test",
        },
        ("connect:3128", FAR, False),
    ),
    "proxy_servers outranks the variable, and #!final a later file": (
        {
            "~/.conda/.condarc": f"channel_alias: {PLAIN}  #!final",
            "~/.condarc": f"channel_alias: {FAR}\nproxy_servers: {{http: '{PROXY}'}}",
            "http_proxy": OTHER_PROXY,
            # For a compressed index alone, conda lets the variable win.
            "CONDA_REPODATA_USE_ZST": "false",
        },
        ("http:3128", PLAIN, False),
    ),
    "a SOCKS variable, with checking off": (
        {
            "CONDA_CHANNEL_ALIAS": FAR,
            "CONDA_SSL_VERIFY": "no",
            "all_proxy": f"socks5h://{OTHER_PROXY}",
        },
        ("socks:3129", FAR, False),
    ),
    "REQUESTS_CA_BUNDLE, and a client certificate in a variable": (
        {
            "CONDA_CHANNEL_ALIAS": SECURE,
            "REQUESTS_CA_BUNDLE": "<ca>",
            "CONDA_CLIENT_SSL_CERT": "<client_with_key>",
        },
        ("direct", SECURE, True),
    ),
    "truststore": (
        {"~/.condarc": f"channel_alias: {SECURE}\nssl_verify: truststore", "SSL_CERT_FILE": "<ca>"},
        ("direct", SECURE, False),
    ),
}


@pytest.fixture
def user(user):
    user.configure({"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "<root>/local/wheels"})
    return user


def conda(user, settings):
    """Search the channels that `settings` list, or else conda-forge."""
    listed = settings.get("~/.condarc", "").startswith("channels:")
    channels = [] if listed else ["--override-channels", "-c", "conda-forge"]
    command = ["conda", "--no-plugins", "search", *channels, "tzdata"]
    return user.run(*command, CONDA_PKGS_DIRS=user.root / "pkgs")


@pytest.mark.needs("conda")
@pytest.mark.parametrize(("settings", "route"), ROUTES.values(), ids=ROUTES)
def test_both_take_the_same_route(user, settings, route):
    user.configure(settings)
    for tool in (lambda: conda(user, settings), user.lock):
        done = tool()
        assert done.returncode == 0, done.stdout
        assert user.routes(INDEX) == {route}


@pytest.mark.needs("conda")
def test_ssl_verify_names_the_only_authorities(user):
    user.configure(
        {"~/.condarc": f"channel_alias: {SECURE}\nssl_verify: <other_ca>", "SSL_CERT_FILE": "<ca>"}
    )
    for tool in (lambda: conda(user, {}), user.lock):
        done = tool()
        assert done.returncode and "certificate verify failed" in done.stdout
        assert user.network.seen == []


@pytest.mark.needs("micromamba")
def test_the_users_mirrored_channels_outrank_channel_alias_as_in_mamba(user):
    mirrors = f"mirrored_channels: {{conda-forge: ['{PLAIN}/conda-forge']}}"
    user.configure({"~/.condarc": f"channel_alias: {PLAIN}/alias\n{mirrors}"})
    search = ["micromamba", "search", "-c", "conda-forge", "tzdata"]
    for tool in (lambda: user.run(*search), user.lock):
        done = tool()
        assert done.returncode == 0, done.stdout
        assert user.routes(INDEX) == {("direct", PLAIN, False)}


@pytest.mark.needs("micromamba")
@pytest.mark.parametrize(
    "settings",
    [
        {"~/.config/mamba/.mambarc": f"channel_alias: {PLAIN}"},
        {"~/.mamba/mambarc.d/a.yml": f"channel_alias: {PLAIN}"},
        {"MAMBA_CHANNEL_ALIAS": PLAIN},
    ],
    ids=str,
)
def test_mambas_own_settings_outrank_condarc(user, settings):
    user.configure({"~/.condarc": f"channel_alias: {PLAIN}/lower"} | settings)
    search = ["micromamba", "search", "--override-channels", "-c", "extra", "tzdata"]
    for tool, name in ((lambda: user.run(*search), "extra"), (user.lock, "conda-forge")):
        done = tool()
        assert done.returncode == 0, done.stdout
        assert user.routes(INDEX.replace("conda-forge", name)) == {("direct", PLAIN, False)}


def test_miniforges_mirrors_serve_in_turn_when_the_user_names_none(user):
    user.configure(IN_MINIFORGE)
    user.network.answer = lambda asked: (
        (403, b"", {}) if "/public/" in asked.url else user.answer(asked)
    )
    assert user.lock().returncode == 0
    assert ("direct", f"{PLAIN}/spare", False) in user.routes(INDEX)
