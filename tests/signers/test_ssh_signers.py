"""Signing through a real ssh-agent, with stock ssh-keygen as the oracle."""

import base64
import os
import random
import shutil
from dataclasses import replace

import pytest

from samerun import api
from samerun.api.checking import policy_for
from samerun.core.attest.signatures import PublicKey, parse_pem
from samerun.core.attest.sshsig import SshKey, SshSignature
from samerun.core.formats.document import Malformed
from samerun.core.formats.sealing import SEALING_KEY, SIGNATURE, SIGNER, SUMS
from samerun.errors import Exit, Refused, SamerunError
from samerun.signers.choose import choose_signing
from support.project import GREETERS
from support.readme_commands import commands, passing
from support.simulator import PLAN, Simulator, forge, read_zip, relisted, write_folder
from support.small_projects import ANY_CHECK
from support.ssh import SOFT_TOKEN, TYPES

pytestmark = pytest.mark.needs("ssh-agent", "ssh-add", "ssh-keygen")

KINDS = [
    pytest.param(name, marks=[pytest.mark.needs(SOFT_TOKEN)] * name.endswith("-sk"))
    for name in TYPES
    if name not in ("bob", "mallory")
]
TOOLS = ["samerun verify", "rm -f", "ssh-keygen -Y verify", "cosign", "cosign", "in-toto-verify"]
OTHER_CLAIM = Simulator(plan=PLAN.replace("drops", "keeps"))


@pytest.fixture
def signed(agent, tmp_path):
    """The files of a bundle that the agent's key `name` signs."""

    def run(name, simulator=None):
        output = tmp_path / "made" / f"{name}.zip"
        return read_zip((simulator or Simulator()).release(agent.signing(name), output))

    return run


@pytest.fixture
def team(agent, tmp_path):
    lines = [f"{name}@example.org {agent.text(name)}\n" for name in ("alice", "bob", "mallory")]
    (tmp_path / "allowed_signers").write_text("".join(lines))
    return tmp_path / "allowed_signers"


@pytest.fixture
def verify(team, tmp_path):
    def run(files, trust=team):
        shutil.rmtree(tmp_path / "bundle", ignore_errors=True)
        return api.verify(write_folder(files, tmp_path / "bundle"), trust)

    return run


@pytest.fixture
def refusal(verify):
    def run(*arguments):
        with pytest.raises(Refused) as caught:
            verify(*arguments)
        return caught.value.problem

    return run


@pytest.mark.parametrize("name", KINDS)
def test_each_type_of_key_signs_and_ssh_keygen_agrees(name, agent, signed, tmp_path):
    files, allowed = signed(name), tmp_path / "allowed_signers"
    allowed.write_text(f"someone@example.org {agent.text(name)}\n")
    folder = write_folder(files, tmp_path / "bundle")
    signer = api.verify(folder, allowed).signer
    fingerprint = agent.run("ssh-keygen", "-lf", agent.public(name), text=True).stdout.split()[1]
    assert str(signer).startswith(
        "someone@example.org (in allowed_signers), with"
    ) and fingerprint in str(signer)
    check = commands(files, TOOLS)[2]
    assert passing([check], folder) == [True]

    write_folder(relisted(files | {"report.html": b"changed"}), folder)
    assert passing([check], folder) == [False]
    with pytest.raises(Refused, match="it is not what SHA256SUMS"):
        api.verify(folder, allowed)


@pytest.mark.parametrize("name", KINDS)
def test_a_mutated_signature_is_never_taken_where_ssh_keygen_refuses_it(name, agent, tmp_path):
    def ours(armoured):
        try:
            signature = SshSignature.parse(armoured)
        except Malformed:
            return False
        return signature.covers(b"sums") and signature.key.text == agent.text(name)

    def theirs(armoured):
        (tmp_path / "sig").write_bytes(armoured)
        options = ["-f", tmp_path / "allowed", "-I", "me", "-n", "samerun", "-s", tmp_path / "sig"]
        return not agent.run("ssh-keygen", "-Y", "verify", *options, input=b"sums").returncode

    (tmp_path / "allowed").write_text(f"me {agent.text(name)}\n")
    assert ours(agent.sign(name, b"sums", "samerun", "-Ohashalg=sha256"))
    first, *middle, last = agent.sign(name, b"sums").splitlines()
    body, dice = base64.b64decode(b"".join(middle)), random.Random(name)
    changes = [body, body + b"\0", *(body[:end] for end in range(len(body)))]
    for at in range(len(body)):
        changes.append(body[:at] + bytes([body[at] ^ 1 << dice.randrange(8)]) + body[at + 1 :])
    armoured = [b"\n".join([first, base64.b64encode(each), last, b""]) for each in changes]
    assert [each for each in armoured if ours(each)] == armoured[:1]
    assert theirs(armoured[0])


@pytest.mark.needs("cosign", "unshare")
def test_the_readmes_commands_take_a_good_bundle_and_none_takes_a_forged_one(
    signed, team, agent, tmp_path
):
    honest = signed("alice")
    lines, only_rm = commands(honest, TOOLS), [each == "rm -f" for each in TOOLS]
    # The forger has a sealing key of their own, under which every statement is in order.
    forger = agent.signing("alice")
    forger_files = read_zip(OTHER_CLAIM.release(forger, tmp_path / "made" / "forged.zip"))
    for forged in (
        forger_files | {SIGNATURE: honest[SIGNATURE]},
        forger_files | {SIGNATURE: honest[SIGNATURE], SUMS: honest[SUMS]},
    ):
        assert passing(lines, write_folder(forged, tmp_path / "forged")) == only_rm
    assert passing([*lines, lines[0]], write_folder(honest, tmp_path / "good")) == [True] * 7
    team.write_text(f"bob {agent.text('bob')}\n")
    assert passing(lines, tmp_path / "good") == only_rm


def test_signing_anothers_bundle_as_ones_own(signed, agent, honest, key, verify, refusal):
    alices = signed("alice")
    assert verify(alices | {SIGNATURE: agent.sign("alice", alices[SUMS])}).as_expected
    posing = "who is not the signer that the bundle's own files name"
    assert posing in refusal(alices | {SIGNATURE: agent.sign("mallory", alices[SUMS])})
    assert posing in refusal(honest | {SIGNATURE: agent.sign("mallory", honest[SUMS])})
    assert posing in refusal(forge(alices, key), key.public_path)

    # With the name changed too, the sealing key's links no longer match.
    renamed = relisted(alices | {SIGNER: signed("mallory")[SIGNER]})
    assert ".link" in refusal(renamed | {SIGNATURE: agent.sign("mallory", renamed[SUMS])})


def test_naming_another_as_the_signer(agent, tmp_path, signed):
    mallory = agent.signing("mallory")
    mallory.credential = agent.signing("alice").credential
    with pytest.raises(SamerunError, match="No bundle was written"):
        Simulator().release(mallory, tmp_path / "x.zip")
    assert not (tmp_path / "x.zip").exists() and signed("mallory")


def test_a_signature_from_another_bundle_or_for_another_purpose(signed, agent, verify, refusal):
    files = signed("alice")
    assert verify(files).signer.name == "alice@example.org"
    lifted = files | {SIGNATURE: signed("alice", OTHER_CLAIM)[SIGNATURE]}
    assert "is another bundle's" in refusal(lifted)
    for namespace in ("git", "file", "Samerun", "samerun2"):
        signature = agent.sign("alice", files[SUMS], namespace)
        assert "another purpose" in refusal(files | {SIGNATURE: signature})
    for_git = SshSignature.parse(agent.sign("alice", b"sums", "git"))
    assert not replace(for_git, namespace="samerun").covers(b"sums")


def test_the_sealing_key_is_new_each_time_and_never_trusted(agent, signed, refusal, tmp_path):
    signing = agent.signing("alice")
    files = read_zip(Simulator().release(signing, tmp_path / "x.zip"))
    assert parse_pem(files[SEALING_KEY].decode()) == signing.sealing_key.public
    assert signed("alice")[SEALING_KEY] != files[SEALING_KEY]
    (tmp_path / "sealing.pub").write_bytes(files[SEALING_KEY])
    assert "no trusted key" in refusal(files, tmp_path / "sealing.pub")
    kept_by_a_cheat = forge(files, signing.sealing_key)
    assert "who is not the signer" in refusal(kept_by_a_cheat, tmp_path / "sealing.pub")


def test_a_key_counts_once_however_it_signs(agent, team, tmp_path):
    as_file = choose_signing(agent.private("alice"), False, None, api.Progress())
    ways = [agent.signing("alice"), agent.signing("alice"), as_file, agent.signing("bob")]
    paths = [Simulator().release(each, tmp_path / f"{n}.zip") for n, each in enumerate(ways)]
    alone = api.compare(paths[:3], team)
    assert (alone.people, alone.exit_status, alone.refused) == ([[0, 1, 2]], Exit.UNKNOWN, {})
    assert api.compare(paths, team).exit_status == Exit.OK


@pytest.mark.needs(SOFT_TOKEN)
def test_a_security_keys_line_does_not_trust_the_bare_key_inside_it(agent, tmp_path):
    hardware = agent.signing("ed25519-sk").credential()
    bare = SshKey.of(PublicKey.of(hardware.material))
    policy = policy_for(agent.public("ed25519-sk"), None)
    assert policy.holder_of(hardware) and not policy.holder_of(bare) and not policy.key_files()


def test_a_damaged_signature_is_not_blamed_on_the_list_of_keys(signed, refusal):
    assert "it is no SSH or Sigstore signature" in refusal(signed("alice") | {SIGNATURE: b""})


def test_converted_line_ends_are_named(signed, refusal):
    converted = {path: data.replace(b"\n", b"\r\n") for path, data in signed("alice").items()}
    assert "line ends were changed" in refusal(converted)


def test_the_same_findings_replace_the_earlier_bundle_and_anothers_do_not(agent, tmp_path):
    for name, count in (("alice", 1), ("alice", 1), ("bob", 2)):
        Simulator().release(agent.signing(name), tmp_path / "x.zip")
        assert len(list(tmp_path.glob("*.zip"))) == count


def test_a_signature_has_lf_even_if_ssh_keygen_prints_crlf(signed, tmp_path, monkeypatch):
    as_on_windows = tmp_path / "ssh-keygen"
    as_on_windows.write_text(f'#!/bin/sh\n{shutil.which("ssh-keygen")} "$@" | sed "s/$/\r/"\n')
    as_on_windows.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert signed("alice")[SIGNATURE].startswith(b"-----BEGIN SSH SIGNATURE-----\n")


def test_an_agent_that_lacks_the_key_is_found_before_any_cell_runs(agent, project, tmp_path):
    project.plan(GREETERS, ANY_CHECK)
    agent.run("ssh-keygen", "-t", "ed25519", "-N", "", "-f", tmp_path / "new", check=True)
    done = project.samerun("release", "--key", tmp_path / "new.pub", status=2)
    assert "ssh-agent does not hold it" in done.err and "ssh-add" in done.err
    done = project.samerun(
        "release", "--key", agent.public("alice"), env={"SSH_AUTH_SOCK": ""}, status=2
    )
    assert "no ssh-agent answers" in done.err
    assert [path.name for path in project.folder.iterdir()] == ["samerun.toml"]


def test_an_agent_that_declines_leaves_the_earlier_bundle(agent, tmp_path):
    agent.run("ssh-keygen", "-t", "ed25519", "-N", "", "-f", tmp_path / "new", check=True)
    agent.run("ssh-add", tmp_path / "new", check=True)
    signing = choose_signing(tmp_path / "new.pub", False, None, api.Progress())
    earlier = Simulator().release(signing, tmp_path / "dist/x.zip").read_bytes()
    agent.run("ssh-add", "-d", tmp_path / "new", check=True)
    with pytest.raises(SamerunError, match="ssh-agent did not sign"):
        OTHER_CLAIM.release(signing, tmp_path / "dist/x.zip")
    assert [each.read_bytes() for each in (tmp_path / "dist").glob("*.zip")] == [earlier]


@pytest.mark.container
def test_a_real_release_and_rerun_ask_the_agent_once_each(agent, greeters, team, tmp_path):
    counter = tmp_path / "bin/ssh-keygen"
    counter.parent.mkdir()
    counter.write_text(f'#!/bin/sh\necho >> "$0.calls"\nexec {shutil.which("ssh-keygen")} "$@"\n')
    counter.chmod(0o755)
    greeters.environment["PATH"] = f"{counter.parent}:{os.environ['PATH']}"
    windows = tmp_path / "alice.pub"
    windows.write_bytes(
        b"\xef\xbb\xbf" + agent.public("alice").read_bytes().replace(b"\n", b"\r\n")
    )
    greeters.plan(GREETERS, ANY_CHECK)
    greeters.samerun("release", "--key", windows)
    theirs, ours = "dist/greetings.zip", "dist/mine.zip"
    options = ["--key", agent.public("rsa"), "--output", ours]
    team.write_text(f'{team.read_text()}me namespaces="git" {agent.text("rsa")}\n')
    done = greeters.samerun("rerun", theirs, "--trust", team, *options)
    assert "will refuse your bundle" in done.err
    assert "signed by alice@example.org" in done.out and "2 people claim" in done.out
    assert (tmp_path / "bin/ssh-keygen.calls").read_text() == "\n\n"

    trust = ["--trust", team, "--trust", agent.public("rsa")]
    bundles = greeters.samerun("compare", theirs, ours, *trust, "--json").json["bundles"]
    assert [each["signed_by"]["name"] for each in bundles] == ["alice@example.org", "rsa.pub"]
    verified = greeters.samerun("verify", ours, *trust, "--in-toto", "--json").json
    assert (verified["compared"], verified["in_toto"]["agrees"]) == ("same", True)
    assert verified["signed_by"]["ssh_key"] == agent.text("rsa")
    unknown = greeters.samerun("why", theirs, "*", "--json").json
    assert (unknown["trusted"], unknown["signed_by"]["name"]) == (False, None)
    assert b"at her" not in b"".join(read_zip(greeters.folder / theirs).values())
