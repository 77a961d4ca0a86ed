"""An evaluation result in ADK's file format: written by one release, opened by others."""

import json
from pathlib import Path

from google.adk.evaluation._efficiency_evaluators import _InferenceCallCountV1Evaluator
from google.adk.evaluation.eval_case import Invocation
from google.adk.evaluation.eval_metrics import EvalMetricResult, EvalMetricResultPerInvocation
from google.adk.evaluation.eval_result import EvalCaseResult
from google.adk.evaluation.evaluator import EvalStatus
from google.adk.evaluation.local_eval_set_results_manager import LocalEvalSetResultsManager

from live_trace.normalise import normalised_json

COMMITTED = Path(__file__).parent / "golden" / "saved-by-2.17.1.evalset_result.json"
_APP = "live_trace"
_NAME = "saved"


def save(case_id: str, invocations: list[Invocation], folder: Path) -> str:
    """The file that ADK's results manager writes, normalised."""
    counted = _InferenceCallCountV1Evaluator().evaluate_invocations(invocations)
    per_invocation = [
        EvalMetricResultPerInvocation(
            actual_invocation=each.actual_invocation, eval_metric_results=[_score(each.score)]
        )
        for each in counted.per_invocation_results
    ]
    result = EvalCaseResult(
        eval_set_id="cases",
        eval_id=case_id,
        session_id="session",
        final_eval_status=EvalStatus.NOT_EVALUATED,
        overall_eval_metric_results=[_score(counted.overall_score)],
        eval_metric_result_per_invocation=per_invocation,
    )
    manager = LocalEvalSetResultsManager(str(folder))
    manager.save_eval_set_result(_APP, "cases", [result])
    (name,) = manager.list_eval_set_results(_APP)  # The name ends in the time of saving.
    return normalised_json(json.loads(_file(folder, name).read_text().replace(name, _NAME)))


def open_saved(text: str, folder: Path) -> EvalCaseResult:
    file = _file(folder, _NAME)
    file.parent.mkdir(parents=True)
    file.write_text(text)
    saved = LocalEvalSetResultsManager(str(folder)).get_eval_set_result(_APP, _NAME)
    (result,) = saved.eval_case_results
    return result


def _score(score: float | None) -> EvalMetricResult:
    return EvalMetricResult(
        metric_name="inference_call_count_v1", score=score, eval_status=EvalStatus.INFORMATIONAL
    )


def _file(folder: Path, name: str) -> Path:
    return folder / _APP / ".adk" / "eval_history" / f"{name}.evalset_result.json"
