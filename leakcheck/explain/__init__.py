"""From a failing result to its cause, by running the scenario again with probes."""

from typing import TYPE_CHECKING, Any

from leakcheck.explain.explanation import render
from leakcheck.result import Result
from leakcheck.settings import Settings

if TYPE_CHECKING:
    from leakcheck.explain.investigation import Rerun

__all__ = ["explain", "render"]


def explain(result: Result, settings: Settings, rerun: "Rerun") -> dict[str, Any]:
    # Imported late, because the supervisor imports `known`, and these import the supervisor.
    from leakcheck.explain.investigate import investigate
    from leakcheck.explain.investigation import Investigation

    investigation = Investigation(result, settings, rerun)
    investigate(investigation)
    return investigation.explanation.to_dict() | {
        "seconds": investigation.seconds,
        "runs": investigation.runs,
    }


def explain_findings(
    result: Result, findings: dict[str, Any], collect: bool = True
) -> dict[str, Any]:
    """The explanation for what a `HolderSearch` found in the run that gave `result`."""
    from leakcheck.explain import python_objects
    from leakcheck.explain.explanation import Explanation

    explanation = Explanation(result.slope or 0, each=" an iteration")
    python_objects.add(explanation, findings.get("objects"), findings.get("lines"), collect)
    return explanation.to_dict() | {"seconds": 0.0, "runs": []}
