"""Known limits: streams whose faultless count still misleads.

A limit that behaves as declared ends as xfailed, never as passed, so no release shows it as fixed.
"""

import pytest

from live_trace.tests.support import CASES, check_counts, reading


@pytest.mark.parametrize("case_id", [case.id for case in CASES.values() if case.is_limit])
def test_known_limit(case_id):
    limit = CASES[case_id].limit
    check_counts("requests", reading(case_id).requests.per_invocation, limit.reads_as.requests)
    check_counts("tokens", reading(case_id).tokens.per_invocation, limit.reads_as.tokens)
    pytest.xfail(f"known limit: {limit.why}")
