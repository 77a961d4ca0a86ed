"""Check that a cell's recording holds exactly the exchanges that its request records name."""

from itertools import zip_longest

from samerun.core.formats.digests import digest_of
from samerun.core.formats.document import Malformed, parse
from samerun.core.formats.recording import Exchange, split_lines
from samerun.core.formats.routes import Traffic
from samerun.core.trust.files import PinnedFiles


def check_recording(files: PinnedFiles, path: str, traffic: Traffic, has_verdict: bool) -> None:
    """Refuse the bundle unless the file at `path` is the recording of `traffic`.

    Only a cell in error may have a request that could not be recorded.
    """
    files.expect(path, traffic.recording or "", "the cell's run record")
    recorded = [each for each in traffic.requests if each.exchange or has_verdict]
    with files.blaming(path):
        pairs = zip_longest(recorded, split_lines(files.chunks(path)))
        for number, (request, line) in enumerate(pairs, 1):
            if not (request and line and request.exchange == digest_of(line)):
                raise Malformed(f"line {number} is not the one that the cell's run record names")
            exchange = parse(Exchange, line)
            status = exchange.response.status if exchange.response else None
            facts = exchange.id, exchange.request.route, status
            if facts != (request.id, request.route, request.status):
                raise Malformed(f"line {number} has another id, route or status than its record")
