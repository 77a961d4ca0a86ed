"""Files for `--trust`: who may sign, by stock ssh-keygen's word, and who is one person."""

import itertools
import json
import subprocess

import pytest
from hypothesis import given, settings, strategies as st

from samerun import api
from samerun.core.attest.sshsig import SshKey
from samerun.core.trust.policy import groups
from samerun.errors import Exit, Refused, SamerunError
from samerun.signers.trusted import load_policy
from support.simulator import Simulator

SIGNERS = "allowed_signers"
OPTIONS = [
    *('namespaces="git"', 'namespaces="git,samerun"', 'NameSpaces="same*"', 'namespaces=""'),
    *('namespaces="*,!samerun"', 'namespaces="sa?erun"', 'namespaces="[s]amerun"'),
    *('namespaces="git, samerun"', "namespaces=samerun", 'namespaces="SAMERUN"'),
    *('valid-after="20200101"', 'valid-after="29990101Z"', 'valid-after="2020"'),
    *('valid-before="202001011200"', 'valid-before="29990101120000utc"', 'valid-before="29991301"'),
    *("cert-authority", "no-touch-required", 'from="a b,c"', "verify-required"),
]


@pytest.fixture(scope="module")
def bundles(keys, tmp_path_factory):
    folder = tmp_path_factory.mktemp("signed")
    return [Simulator().release(key, folder / f"{n}.zip") for n, key in enumerate(keys)]


@pytest.fixture
def write(keys, tmp_path):
    """Writes files in which {a}, {b} and {c} are keys, and {pem} is the first in PEM form."""
    texts = {name: SshKey.of(key.public).text for name, key in zip("abc", keys, strict=True)}

    def run(files):
        for path, text in files.items():
            (tmp_path / path).parent.mkdir(exist_ok=True)
            filled = text.format(**texts, pem=keys[0].public.pem, pem_b=keys[1].public.pem)
            (tmp_path / path).write_bytes(filled.encode())
        return [tmp_path / path for path in files]

    return run


@pytest.mark.needs("ssh-agent", "ssh-keygen")
def test_options_mean_what_they_mean_to_ssh_keygen(agent, tmp_path):
    key, allowed, signature = SshKey.parse(agent.text("alice")), tmp_path / "a", tmp_path / "sig"
    signature.write_bytes(agent.sign("alice", b"sums"))
    pairs = [*map(",".join, itertools.product(OPTIONS[1::3], repeat=2))]
    taken = []
    for options in ["", *OPTIONS, *pairs]:
        allowed.write_text(f"bob {agent.text('bob')}\nalice {options} {key.text} a comment\n")
        command = ["ssh-keygen", "-Y", "verify", "-f", allowed, "-I", "alice", "-n", "samerun"]
        done = subprocess.run([*command, "-s", signature], input=b"sums", capture_output=True)
        policy = load_policy([allowed])
        assert bool(policy.holder_of(key)) == (done.returncode == 0), options
        assert bool(policy.holder_of(key)) != bool(policy.objections_to(key))
        taken.append(done.returncode == 0)
    assert 5 < sum(taken) < len(taken) - 5


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('alice namespaces="git" {a}', 'namespaces="git" does not include samerun'),
        ('alice valid-before="20200101" {a}', 'valid-before="20200101" has passed'),
        ("alice cert-authority {a}", "cannot honour the option cert-authority"),
        ("Alice Smith {a}", "cannot honour the option Smith"),
        ("!alice {a}", "its principals match nobody"),
        ("alice@old.org,!*@old.org {a}", "its principals match nobody"),
    ],
)
def test_a_refusal_names_the_line_and_the_others_still_count(line, cause, write, bundles):
    trust = write({SIGNERS: f"bob {{b}}\n{line}\n"})
    with pytest.raises(Refused, match=f"allowed_signers, line 2: .*{cause}"):
        api.verify(bundles[0], trust)
    warnings = api.verify(bundles[1], trust).warnings
    assert any("line 2" in each for each in warnings) == ("honour" in cause)


@pytest.mark.parametrize(
    "front", ['from="10.0.0.1"', "restrict", "no-pty,x", "@revoked *", 'namespaces="samerun" x']
)
def test_options_of_other_kinds_of_file_are_not_taken_for_a_name(front, write):
    with pytest.raises(SamerunError, match="line 1: samerun cannot honour the option"):
        load_policy(write({"keys": f"{front} {{a}}\n"}))


@pytest.mark.parametrize(
    ("people", "files"),
    [
        (2, {SIGNERS: "alice {a}\nbob {b}\n"}),
        (1, {SIGNERS: "alice {a}\nalice {b}\n"}),
        (1, {SIGNERS: "alice@Example.org {a}\nalice@example.org {b}\n"}),
        (1, {SIGNERS: "ren\u00e9 {a}\nrene\u0301 {b}\n"}),
        (1, {SIGNERS: 'alice,ally {a}\n"ally" {b}\n'}),
        (1, {SIGNERS: "alice {a}\nbob {b}\nalice,bob {c}\n"}),
        (1, {SIGNERS: 'alice {a}\nbob {b}\nalice {c}\nbob namespaces="git" {c}\n'}),
        (2, {SIGNERS: "alice {a}\nbob {b}\nalice cert-authority {c}\nbob cert-authority {c}\n"}),
        (1, {SIGNERS: "*@example.org {a}\n*@example.org {b}\n"}),
        (1, {SIGNERS: "alice@example.org {a}\n*@example.org {b}\n"}),
        (2, {SIGNERS: "alice@example.org {a}\n*@example.org,!alice@* {b}\n"}),
        (2, {SIGNERS: "alice@example.com {a}\n*@example.org {b}\n"}),
        (1, {SIGNERS: "*,!Alice {a}\nalice {b}\n"}),
        (1, {SIGNERS: "*@example.org {a}\nalice@* {b}\n"}),
        (2, {SIGNERS: "*@example.org {a}\n*@example.com {b}\n"}),
        (1, {SIGNERS: "alice {a}\nbob {b}\nalice ssh-dss AAAAB3Nz\nbob ssh-dss AAAAB3Nz\n"}),
        (1, {"one": "alice {a}\n", "two": "alice {b}\n"}),
        (1, {SIGNERS: "{a} alice\n{b} bob\n"}),
        (2, {"alice.keys": "alice {a}\nbob {b}\n"}),
        (1, {"alice.keys": "{a}\n{b}\n"}),
        (1, {"alice.json": '[{{"id": 1, "key": "{a}"}}, {{"key": "{b} x"}}]'}),
        (1, {"alice.pem": "{pem}{pem_b}"}),
        (2, {"x/key.pub": "{a}\n", "y/key.pub": "{b}\n"}),
        (2, {"alice": "{a}\n", SIGNERS: "alice {b}\n"}),
        (1, {"a.pub": "{a}\n", "b.pub": "{b}\n", "both.keys": "{a}\n{b}\n"}),
        (1, {"old.keys": "{a}\n{c}\n", "new.keys": "{c}\n{b}\n"}),
        (1, {"a.pem": "{pem}", "alice.keys": "{b}\n{c}\n", SIGNERS: "alice {a}\nalice {c}\n"}),
    ],
)
def test_a_quorum_counts_people(people, files, write, bundles):
    compared = api.compare(bundles[:2], write(files))
    assert (compared.keys, compared.refused) == (people, {})
    assert compared.exit_status == (Exit.OK if people == 2 else Exit.UNKNOWN)


@pytest.mark.parametrize(
    ("field", "good", "bad"),
    [("expires_at", "2999-01-01T00:00:00Z", "2020-01-01"), ("usage_type", "signing", "auth")],
)
def test_a_forges_own_conditions(field, good, bad, write, bundles):
    def listing(value):
        return write(
            {"keys": '[{{"key": "{a}", "FIELD": "'.replace("FIELD", field) + value + '"}}]'}
        )

    assert api.verify(bundles[0], listing(good)).as_expected
    with pytest.raises(Refused, match=field):
        api.verify(bundles[0], listing(bad))


def test_a_folder_is_its_files(write, bundles, tmp_path, command):
    files = {"alice.keys": "{a}\n{c}\n", "bob.pub": "{b}", "README.md": "Keys.", ".keep": ""}
    files |= {"revoked_keys": "{a}\n{b}\n", "bob.pub~": "{b}\n{c}\n"}
    write({f"team/{name}": text for name, text in files.items()})
    done = command("compare", *bundles, "--trust", "team")
    assert "of alice.keys" in done.stdout and "One person signed [1], [3]" in done.stdout
    assert "README.md: line 1 is not a key" in done.stdout and ".keep" not in done.stdout
    assert "Same: 2 people claim" in done.stdout
    three = ["--threshold", "3", "--markdown", "summary.md"]
    assert command("compare", *bundles, "--trust", "team", *three).returncode == 3
    summary = (tmp_path / "summary.md").read_text()
    assert "but the threshold is 3" in summary and summary.count("whole file is left out") == 3


def test_files_of_one_name_are_told_apart(write, bundles):
    compared = api.compare(bundles[:2], write({"x/id.pub": "{a}", "y/id.pub": "{b}"}))
    assert [each.signer.name[-8:] for each in compared.bundles] == ["x/id.pub", "y/id.pub"]


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_a_file_as_people_save_it(end, write, bundles):
    text = '\ufeff# The team\r\n\r\n  "Ren\u00e9e Smith,ren"\t{a}  her laptop \r\n'
    text = text.replace("\r\n", end)
    assert api.verify(bundles[0], write({SIGNERS: text})).signer.name == "Ren\u00e9e Smith, ren"


def test_a_name_stays_text(write, bundles, command, tmp_path):
    trust = write({SIGNERS: "\x1b[2J<b>@here {a}\nbob {b}\n"})
    done = command("compare", *bundles[:2], "--trust", *trust, "--markdown", "summary.md")
    assert done.returncode == 0 and "\x1b" not in done.stdout
    assert r"\<b\>\@<!-- -->here" in (tmp_path / "summary.md").read_text()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"x": "alice {a}\n{b}\n"}, "only some of its keys have a name"),
        ({"x": "# nobody yet\n"}, "holds no key"),
        ({"x": "# gone\ralice {a}\n"}, "holds no key"),
        ({"x": '"alice"namespaces="git" {a}\n'}, "quotes must enclose all the names"),
        ({"x": 'alice namespaces="git" {pem}'}, "on lines of its own"),
        ({"x": "# revoked: {pem}"}, "on lines of its own"),
        ({"x": "[]"}, "holds no key"),
        ({"x": "<!DOCTYPE html>\n"}, "line 1 is not a key"),
        ({"x": "ssh-dss AAAAB3Nz\n"}, "does not accept keys of the type ssh-dss"),
        ({"x": "ssh-ed25519-cert-v01@openssh.com AAAAB3Nz\n"}, "does not accept SSH certificates"),
        ({"x": "".join(f"*@{n} {{a}}\n" for n in range(101))}, "100 patterns"),
        ({"x": "{a}\n" * 10_001}, "10,000 keys"),
    ],
)
def test_a_file_that_trusts_nobody_is_an_error_and_not_the_same_as_no_trust(
    files, cause, write, bundles
):
    with pytest.raises(SamerunError, match=cause) as caught:
        api.why(bundles[0], "hint", write(files))
    assert caught.value.exit_status == Exit.FAILED


def test_an_empty_folder_or_one_with_a_private_key_is_an_error(key, tmp_path):
    with pytest.raises(SamerunError, match="holds no key"):
        load_policy([tmp_path])
    with pytest.raises(SamerunError, match="is a private key"):
        load_policy([key.public_path.parent])


def test_a_key_that_is_not_accepted_is_named_and_the_rest_of_its_list_counts(write, bundles):
    verified = api.verify(bundles[0], write({"alice.keys": "ssh-dss AAAAB3Nz\n{a}\n"}))
    assert "line 1: samerun does not accept" in json.dumps(verified.document()["warnings"])


@settings(max_examples=200)
@given(st.lists(st.sets(st.integers(0, 12), max_size=3), max_size=8))
def test_groups_are_the_connected_components(sets):
    reached = {each: {each} for members in sets for each in members}
    for _ in sets:
        for members, found in itertools.product(sets, reached.values()):
            found |= members if found & members else set()
    assert sorted(map(sorted, groups(sets))) == sorted(map(list, {*map(_sorted, reached.values())}))


def _sorted(members):
    return tuple(sorted(members))
