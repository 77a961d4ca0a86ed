"""Clone the Git repositories that a project takes dependencies from, if the user approves."""

from dataclasses import dataclass, field
from pathlib import Path

from samerun.models.consent import Consent
from samerun.project.places import Place
from samerun.sources import git
from samerun.store.threads import Memo


@dataclass(frozen=True)
class Repositories:
    """The clones that one command has made. Each address is approved and cloned once."""

    consent: Consent
    scratch: Path
    _clones: Memo[tuple[Path, bool]] = field(default_factory=Memo)

    def find(self, name: str, place: Place, rev: str) -> tuple[Path, str]:
        """A clone of the repository of the package `name`, and the commit that `rev` names."""

        def clone() -> tuple[Path, bool]:
            anonymous = not self.consent.may_log_in(name, place.address)
            return git.clone(place.address, place.file.parent, self.scratch, anonymous), anonymous

        repository, anonymous = self._clones.get(place.address, clone)
        return repository, git.find_commit(repository, rev, place.address, anonymous)
