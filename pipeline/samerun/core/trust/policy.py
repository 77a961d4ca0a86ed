"""Whom a verifier trusts, and which of those keys belong to one person."""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol, Self

from samerun.core.attest.signatures import PublicKey
from samerun.core.attest.signers import Credential, Signer, SigstoreIdentity
from samerun.core.attest.sshsig import SshKey
from samerun.core.formats.sealing import nfc
from samerun.core.text import short_list
from samerun.core.trust.key_lists import KeyList, ListedKey, is_pattern, matches_patterns


class SigstoreRoot(Protocol):
    """The keys of one Sigstore instance's authorities and logs."""

    @property
    def is_private(self) -> bool:
        """Whether it is another instance than the public one, which tools know by themselves."""

    @property
    def update_advice(self) -> str:
        """How the user gets the instance's newest keys, in a sentence."""

    def logged_time(self, message: bytes, signature: bytes, certificate: bytes) -> datetime:
        """When the instance saw `signature`, a file that signs `message` under `certificate`.

        Raises Malformed unless the instance issued that certificate, and logged the signature.
        """


@dataclass(frozen=True)
class TrustPolicy:
    """All that a verifier brings to the question of who may have signed a bundle."""

    lists: Sequence[KeyList] = ()
    identities: Sequence[SigstoreIdentity] = ()
    sigstore: SigstoreRoot | None = None  # needed with `identities`
    warnings: Sequence[str] = ()  # what was left out of the verifier's files
    takes_anyone: bool = False  # the bundle need only be whole

    @classmethod
    def of(cls, *credentials: Credential, sigstore: SigstoreRoot | None = None) -> Self:
        """The policy that trusts these signers, each as a person with no name."""
        keys = (each for each in credentials if not isinstance(each, SigstoreIdentity))
        lists = [KeyList("", "", [ListedKey(_in_ssh_form(each))]) for each in keys]
        return cls(lists, [e for e in credentials if isinstance(e, SigstoreIdentity)], sigstore)

    @property
    def is_empty(self) -> bool:
        return not (self.lists or self.identities)

    def key_files(self) -> list[PublicKey]:
        """Each listed key that could have signed as a key file, whether or not it may."""
        keys = (listed.key for each in self.lists for listed in each.keys)
        files = (key.as_key_file for key in keys if isinstance(key, SshKey))
        return list(dict.fromkeys(filter(None, files)))

    def holder_of(self, key: PublicKey | SshKey) -> Signer | None:
        """The trusted person who signs with `key`, if there is one."""
        allowing = [(each, listed) for each, listed in self._entries(key) if not listed.objection]
        if not allowing:
            return None
        own = next(each for each in groups(self._holdings()) if key.fingerprint in each)
        fingerprints = frozenset(each for each in own if isinstance(each, str))
        # A principal says more than the name of a file.
        source = next((each for each, _ in allowing if not each.is_one_person), allowing[0][0])
        names = [name for each, listed in allowing if each is source for name in listed.names]
        if not names:
            return Signer(key, source.name or None, other_keys=fingerprints)
        name = short_list(dict.fromkeys(names), 3)
        return Signer(key, name, named_in=source.name or None, other_keys=fingerprints)

    def objections_to(self, key: PublicKey | SshKey) -> list[str]:
        """Why each line that lists `key` does not let it sign."""
        return [
            f"{each.label}, line {listed.line}: {listed.objection}"
            for each, listed in self._entries(key)
            if listed.objection
        ]

    def _entries(self, key: PublicKey | SshKey) -> Iterator[tuple[KeyList, ListedKey]]:
        wanted = _in_ssh_form(key)
        return ((each, one) for each in self.lists for one in each.keys if one.key == wanted)

    def _holdings(self) -> Iterator[list[Hashable]]:
        """Yield keys and names that belong together. A key is its fingerprint, and a name a tuple.

        A key that may not sign bundles still shows that its holders are one person.
        """
        listed = [one for each in self.lists for one in each.keys]
        for each in self.lists:
            if each.is_one_person:
                yield [one.fingerprint for one in each.keys]
        for one in listed:
            yield [one.fingerprint, *((_folded(name),) for name in one.names)]
        # A key for `*@example.org` is also a key of alice@example.org, and of `alice@*`.
        names = {name for one in listed for name in one.names}
        for line in {tuple(one.principals) for one in listed}:
            if patterns := [*filter(is_pattern, line)]:
                matched = (name for name in names if _may_match(name, line, patterns))
                yield [(_folded(name),) for name in (*patterns, *matched)]


def _folded(name: str) -> str:
    """To be careful, names that differ only in case are taken for one person's."""
    return nfc(name).casefold()


def _may_match(name: str, line: Sequence[str], patterns: Sequence[str]) -> bool:
    """Whether a line with these patterns takes in `name`, or someone whom that pattern does."""
    if not is_pattern(name):
        return matches_patterns(name, line) or matches_patterns(
            _folded(name), [*map(_folded, line)]
        )
    start, *_, end = re.split("[*?]", _folded(name))
    return any(
        (start.startswith(first) or first.startswith(start))
        and (end.endswith(last) or last.endswith(end))
        for first, *_, last in (re.split("[*?]", _folded(each)) for each in patterns)
    )


def groups(sets: Iterable[Iterable[Hashable]]) -> list[set[Hashable]]:
    """Join all sets that overlap, directly or through others."""
    group_of: dict[Hashable, set[Hashable]] = {}
    for members in sets:
        found = {id(g): g for g in (group_of.setdefault(each, {each}) for each in members)}
        *smaller, largest = sorted(found.values(), key=len) or [set()]
        for group in smaller:
            largest |= group
            group_of.update(dict.fromkeys(group, largest))
    return list({id(each): each for each in group_of.values()}.values())


def people_among(signers: Sequence[Signer]) -> list[list[int]]:
    """For each person, the indexes of the signers who are that person."""
    return [
        [index for index, signer in enumerate(signers) if signer.marks <= person]
        for person in groups(each.marks for each in signers)
    ]


def _in_ssh_form(key: PublicKey | SshKey) -> SshKey:
    return key if isinstance(key, SshKey) else SshKey.of(key)
