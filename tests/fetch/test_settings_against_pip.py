"""pip is the oracle: with the same settings, both fetch the same wheel by the same route."""

import pytest

from support.mirror_user import OTHER_PROXY, PROXY, SERVER

pytestmark = pytest.mark.needs("openssl")

PLAIN, SECURE, FAR = f"http://{SERVER}/i", f"https://{SERVER}/i", "https://mirror.test/i"
DIRECT = ("direct", SECURE, False)

# The settings, and the route: proxy, index, and whether a client certificate is shown.
ROUTES = {
    "trusted-host with a proxy": (
        {"PIP_INDEX_URL": FAR, "PIP_TRUSTED_HOST": "mirror.test", "https_proxy": f"http://{PROXY}"},
        ("connect:3128", FAR, False),
    ),
    "trusted-host with a port and a client certificate": (
        {"PIP_TRUSTED_HOST": SERVER, "PIP_CLIENT_CERT": "<client_with_key>"},
        ("direct", SECURE, True),
    ),
    "proxy with no scheme outranks the variables": (
        {
            "~/.config/pip/pip.conf": f"[global]\nproxy = {PROXY}\ncert = <ca>",
            "https_proxy": f"http://{OTHER_PROXY}",
            "no_proxy": "127.0.0.1",
        },
        ("connect:3128", SECURE, False),
    ),
    "a SOCKS all_proxy beside http_proxy": (
        {"PIP_INDEX_URL": PLAIN, "all_proxy": f"socks://{OTHER_PROXY}", "http_proxy": PROXY},
        ("http:3128", PLAIN, False),
    ),
    "a SOCKS proxy, and CURL_CA_BUNDLE": (
        {
            "PIP_INDEX_URL": FAR,
            "ALL_PROXY": f"socks5h://{OTHER_PROXY}",
            "http_proxy": PROXY,
            "CURL_CA_BUNDLE": "<ca>",
        },
        ("socks:3129", FAR, False),
    ),
    "a proxy that speaks TLS": (
        {"PIP_INDEX_URL": PLAIN, "http_proxy": f"https://{PROXY}", "SSL_CERT_FILE": "<ca>"},
        ("https:3128", PLAIN, False),
    ),
    "no_proxy with a network, and REQUESTS_CA_BUNDLE": (
        {"https_proxy": PROXY, "NO_PROXY": "a.test, 127.0.0.0/8", "REQUESTS_CA_BUNDLE": "<ca>"},
        DIRECT,
    ),
    "no-proxy-env, and a folder as cert": (
        {"https_proxy": PROXY, "PIP_NO_PROXY_ENV": "1", "PIP_CERT": "<folder>"},
        DIRECT,
    ),
    "an @ in the path": (
        {"PIP_INDEX_URL": f"http://{SERVER}/a/team@main"},
        ("direct", f"http://{SERVER}/a/team@main", False),
    ),
    "a setting's other name keeps its rank": (
        {
            "PIP_INDEX_URL": "",
            "~/.config/pip/pip.conf": f"[global]\r\nindex-url = {PLAIN}/lower\r\n",
            "PIP_PYPI_URL": PLAIN,
            "PIP_DEFAULT_TIMEOUT": "1e2",
        },
        ("direct", PLAIN, False),
    ),
    "files count by rank, also with quiet and user": (
        {
            "PIP_INDEX_URL": "",
            "~/.pip/pip.conf": f"[global]\nindex-url = {PLAIN}/legacy\nquiet = 1\nuser = true",
            "~/.config/pip/pip.conf": f"[global]\nindex-url = {PLAIN}",
        },
        ("direct", PLAIN, False),
    ),
}


@pytest.fixture
def user(user):
    user.configure({"CONDA_CHANNEL_ALIAS": "file://<root>/local", "PIP_INDEX_URL": SECURE})
    return user


@pytest.mark.parametrize(("settings", "route"), ROUTES.values(), ids=ROUTES)
def test_both_take_the_same_route(user, settings, route):
    user.configure(settings)
    for tool in (user.pip, user.lock):
        done = tool()
        assert done.returncode == 0, done.stdout
        assert user.routes(f"/greeter/{user.wheel.name}") == {route}


@pytest.mark.parametrize(
    "location", ["file:<root>/local/wheels", "file://localhost<root>/local/wheels", "~/pages"]
)
def test_both_find_local_links(user, location):
    page = f'<a href="{user.wheel.as_uri()}">greeter</a>'
    user.configure({"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": location, "~/pages/any.html": page})
    for tool in (user.pip, user.lock):
        done = tool()
        assert done.returncode == 0, done.stdout


def test_neither_trusts_another_port_or_authority(user):
    user.configure({"PIP_TRUSTED_HOST": "127.0.0.1:1", "REQUESTS_CA_BUNDLE": "<other_ca>"})
    for tool in (user.pip, user.lock):
        done = tool()
        assert done.returncode and "certificate verify failed" in done.stdout
        assert user.network.seen == []


def test_both_read_a_netrc_that_others_may_read(user):
    user.configure({"PIP_INDEX_URL": PLAIN, "~/.netrc": "machine 127.0.0.1 login a password b"})
    (user.home / ".netrc").chmod(0o644)
    for tool in (user.pip, user.lock):
        assert tool().returncode == 0
        assert {each.headers.get("Authorization") for each in user.network.seen} == {"Basic YTpi"}


def add_extra_index(user, credentials, front_page, project_page):
    def answer(request):
        if "/extra/" not in request.url:
            return user.answer(request)
        return (front_page if request.url.endswith("/extra/") else project_page), b"", {}

    user.network.answer = answer
    extra = f"http://{credentials}{SERVER}/extra"
    user.configure({"PIP_INDEX_URL": PLAIN, "PIP_EXTRA_INDEX_URL": extra})


@pytest.mark.parametrize(
    ("credentials", "front_page", "warns"),
    [("", 200, False), ("", 403, True), ("me:hunter2@", 200, True)],
)
def test_both_pass_over_an_index_that_answers_403_for_what_it_lacks(
    user, credentials, front_page, warns
):
    add_extra_index(user, credentials, front_page, 403)
    for tool in (user.pip, user.lock):
        done = tool()
        assert done.returncode == 0, done.stdout
        assert user.routes(f"/greeter/{user.wheel.name}") == {("direct", PLAIN, False)}
    assert done.stdout.count("(number 2 in your settings) answers 403") == warns
    assert "hunter2" not in done.stdout


@pytest.mark.parametrize(("credentials", "status"), [("me:hunter2@", 403), ("", 401), ("", 503)])
def test_unlike_pip_an_index_that_is_down_or_refuses_us_stops_the_lock(user, credentials, status):
    add_extra_index(user, credentials, status, status)
    done = user.lock()
    assert done.returncode == 2 and f"page for greeter: HTTP {status}" in done.stdout
    assert f"{SERVER}/*** (number 2 in your settings)" in done.stdout


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"https_proxy": f"socks4://me:hunter2@{PROXY}"}, "cannot use the proxy socks4://***@"),
        ({"PIP_PROXY": f"me:hunter2/x@{PROXY}"}, "%2F"),
        ({"PIP_TRUSTED_HOST": "a:b"}, "trusted-host must list"),
        ({"REQUESTS_CA_BUNDLE": "<root>/gone.pem"}, "gone.pem"),
    ],
)
def test_a_bad_setting_is_explained(user, settings, words):
    user.configure(settings)
    done = user.lock()
    assert done.returncode == 2 and words in done.stdout and "hunter2" not in done.stdout
