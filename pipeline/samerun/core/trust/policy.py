"""Whom a verifier trusts, and which of those keys belong to one person."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol, Self

from samerun.core.attest.signatures import PublicKey
from samerun.core.attest.signers import Credential, Signer, SigstoreIdentity
from samerun.core.attest.sshsig import SshKey
from samerun.core.formats.sealing import nfc
from samerun.core.text import some
from samerun.core.trust.key_lists import KeyList, ListedKey, matches_patterns


class SigstoreRoot(Protocol):
    """The keys of one Sigstore instance's authorities and logs."""

    @property
    def is_private(self) -> bool:
        """Whether it is another instance than the public one, which tools know by themselves."""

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
        keys = (listed.key.as_key_file for each in self.lists for listed in each.keys)
        return list(dict.fromkeys(filter(None, keys)))

    def holder_of(self, key: PublicKey | SshKey) -> Signer | None:
        """The trusted person who signs with `key`, if there is one."""
        names = [
            name
            for each, listed in self._entries(key)
            if not listed.objection
            for name in listed.principals or [each.name or ""]
            if not name.startswith("!")
        ]
        if not names:
            return None
        own = next(each for each in groups(self._holdings()) if key.fingerprint in each)
        fingerprints = frozenset(each for each in own if isinstance(each, str))
        name = some(filter(None, dict.fromkeys(names)), 3)
        return Signer(key, name or None, other_keys=fingerprints)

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
        lines: set[tuple[str, ...]] = set()
        for each in self.lists:
            if each.name is not None:
                yield [listed.key.fingerprint for listed in each.keys]
            for listed in each.keys:
                # To be careful, names that differ only in case are taken for one person's.
                line = tuple(nfc(name).casefold() for name in listed.principals if name)
                lines.add(line)
                yield [listed.key.fingerprint, *((name,) for name in line if name[0] != "!")]
        # A key for `*@example.org` is also a key of alice@example.org.
        names = {name for line in lines for name in line if name[0] != "!"}
        for line in lines:
            if patterns := [(name,) for name in line if is_pattern(name)]:
                yield [*patterns, *((name,) for name in names if matches_patterns(name, line))]


def is_pattern(principal: str) -> bool:
    """Whether an entry among a line's principals stands for many names, as `*@example.org` does."""
    return not principal.startswith("!") and ("*" in principal or "?" in principal)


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
