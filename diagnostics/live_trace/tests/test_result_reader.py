"""Can this release open a result that the candidate saved?"""

import pytest
from pydantic import ValidationError

from live_trace.saved_result import COMMITTED, open_saved


def test_opens_the_candidates_result(tmp_path):
    try:
        result = open_saved(COMMITTED.read_text(), tmp_path)
    except ValidationError as error:
        faults = sorted({f"{each['loc'][-1]} ({each['type']})" for each in error.errors()})
        pytest.fail(f"refuses {', '.join(faults)}")
    (invocation,) = result.eval_metric_result_per_invocation
    assert invocation.actual_invocation.final_response.parts[0].text == "Hello world"
    assert [metric.score for metric in result.overall_eval_metric_results] == [1]
