"""All that a run needs of model routes. `run/` imports no other module of this package."""

import socket
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from samerun.core.formats.cells import Cell
from samerun.core.formats.routes import Attempt, Traffic
from samerun.core.formats.verdict import Identity
from samerun.core.rules import RULES
from samerun.host.sockets import private_socket_pair
from samerun.models.consent import Binder, Bindings, require_gateway
from samerun.models.journal import Journal, Journals as Journals, read_journal
from samerun.models.kept_answers import (
    AnswerLog as AnswerLog,
    AnswerLogs as AnswerLogs,
    KeptAnswer as KeptAnswer,
    as_recording as as_recording,
    count_answers as count_answers,
    read_answers as read_answers,
)
from samerun.models.ledger import Ledger, Replaced
from samerun.models.recorder import Recorder
from samerun.models.replay import Recording as Recording, Replay
from samerun.store.stamps import SourceCheck
from samerun.store.tree import File

if TYPE_CHECKING:
    from samerun.models.listener import Listener


@dataclass
class CellGateway:
    """The gateway for one execution of one cell, with live or replayed answers."""

    _identity: Identity
    _server: "Listener"
    _ledger: Ledger
    _recorder: Recorder | None
    _check_source: Callable[..., SourceCheck]
    _interrupted: list[Attempt] = field(default_factory=list)
    _replay: Replay | None = None

    @property
    def routes(self) -> list[str]:
        return list(self._ledger.routing.routes)

    @property
    def error(self) -> str | None:
        """Why the gateway stopped the cell, or has no true record of it."""
        if self._ledger.journal.latest and not self._ledger.journal.path.exists():
            return self._ledger.error or "the record of its requests was removed from the cache"
        return self._ledger.error

    def better_recording(self, others: Iterable[Recording]) -> Recording | None:
        """After a replay that lacked an answer, the first of `others` that has it."""
        if not (self._replay and self._replay.has_missed):
            return None
        return next(filter(self._replay.lacks_answer_of, others), None)

    @contextmanager
    def serving(self) -> Iterator[Callable[[], socket.socket]]:
        """Serve the cell's requests during the block, and yield a function that connects to them.

        The gateway listens at no address, since anyone who could connect could use the API key.
        """
        with self._server.serving() as serve:

            def connect() -> socket.socket:
                client, server = private_socket_pair()
                serve(server)
                return client

            yield connect

    def finish(self) -> tuple[Traffic, File | None]:
        """The requests that the cell made, and their recording if there is one."""
        traffic = Traffic(
            **dict(read_journal(self._identity.digest(), self._ledger.journal.path)),
            source=self._check_source().state,
            interrupted=self._interrupted,
            replayed=self._replay.summary() if self._replay else None,
        )
        return self._recorder.finish(traffic) if self._recorder else (traffic, None)


@dataclass
class ModelRoutes:
    """The model routes of one run. A cell in `recordings` is replayed, and any other is live."""

    bind: Binder
    recordings: Mapping[Cell, Recording] = field(default_factory=dict)
    _bindings: Bindings = field(default_factory=dict)
    _replaced: Replaced = field(default_factory=dict)

    def approve(self, cells: Sequence[Cell]) -> None:
        """Get the addresses and keys for these cells, which are due. Raises without consent."""
        require_gateway(cell.check for cell in cells if cell in self.recordings)
        self._bindings = self.bind([cell for cell in cells if cell not in self.recordings])

    def live(
        self,
        identity: Identity,
        journals: Journals,
        check_source: Callable[..., SourceCheck],
        scratch: Path,
        records: bool,
        log: AnswerLog | None = None,
        kept: Sequence[KeptAnswer] = (),
    ) -> CellGateway:
        """A gateway to the cell's providers. With `records`, it keeps the exchanges too.

        It then adds each answer to `log`, and sends no request that one of `kept` answers.
        """
        from samerun.models import live_server, resuming_server  # noqa: PLC0415 (needs the extra)

        def changed() -> str | None:
            return check_source(before_request=True).changed

        assert identity.routing
        interrupted = journals.attempts()
        ledger = Ledger(identity.routing, Journal(journals.new(identity.digest())), self._replaced)
        bindings = self._bindings[identity.check]
        keys = {route: binding.key for route, binding in bindings.items() if binding.key}
        recorder = Recorder(scratch, ledger, log, keys) if records else None
        server: Listener
        if recorder and kept:
            server = resuming_server.ResumingGateway(ledger, bindings, changed, recorder, kept)
        else:
            server = live_server.Gateway(ledger, bindings, changed, recorder)
        return CellGateway(identity, server, ledger, recorder, check_source, interrupted)

    def replayed(
        self,
        recording: Recording,
        identity: Identity,
        check_source: Callable[[], SourceCheck],
        scratch: Path,
    ) -> CellGateway:
        """A gateway that answers from `recording`, and keeps no lasting journal."""
        from samerun.models import replay_server  # noqa: PLC0415 (needs the extra)

        assert identity.routing
        journal = Journal(Path(tempfile.mkdtemp(dir=scratch), "journal"))
        ledger = replay_server.ReplayLedger(identity.routing, journal)
        replay = Replay(recording, RULES[identity.rules or 1].replays_by_key_order)
        recorder = Recorder(scratch, ledger)
        server = replay_server.ReplayGateway(ledger, replay, recorder)
        return CellGateway(identity, server, ledger, recorder, check_source, [], replay)
