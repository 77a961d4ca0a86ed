"""Say what to do about a check that found no database server."""

import re

POSTGRESQL_STEP = (
    'give the check `programs = ["postgresql"]`, and start the server in its `before` '
    "(docs/how-to/cookbook.md)."
)
# As libpq and asyncpg say it.
_NO_POSTGRESQL = re.compile(
    r"port 5432 failed: Connection refused|\.s\.PGSQL\.\d+\" failed: No such file"
    r"|Connect call failed \('[^']{1,40}', 5432\b"
)


def missing_server(log: str) -> str | None:
    """The hint for a check whose `log` shows that no PostgreSQL answered."""
    if not _NO_POSTGRESQL.search(log):
        return None
    return f"no PostgreSQL runs in the cell. To have one, {POSTGRESQL_STEP}"
