import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def out():
    """Where declared outputs go. LIVE_TRACE_OUT names another folder for a run outside a cell."""
    return Path(os.environ.get("LIVE_TRACE_OUT", "/out"))
