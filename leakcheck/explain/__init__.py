"""From a failing result to its cause, by running the scenario again with probes."""

from typing import TYPE_CHECKING, Any

from leakcheck.explain.account import render
from leakcheck.result import Result
from leakcheck.settings import Settings

if TYPE_CHECKING:
    from leakcheck.explain.inquiry import Rerun

__all__ = ["explain", "render"]


def explain(result: Result, settings: Settings, rerun: "Rerun") -> dict[str, Any]:
    # Imported late, because the supervisor imports `known`, and these import the supervisor.
    from leakcheck.explain.inquiry import Inquiry
    from leakcheck.explain.investigate import investigate

    inquiry = Inquiry(result, settings, rerun)
    investigate(inquiry)
    return inquiry.account.to_dict() | {"seconds": inquiry.seconds, "runs": inquiry.runs}


def explain_findings(
    result: Result, findings: dict[str, Any], collect: bool = True
) -> dict[str, Any]:
    """The explanation for what a `HolderSearch` found in the run that gave `result`."""
    from leakcheck.explain import python_objects
    from leakcheck.explain.account import Account

    account = Account(result.slope or 0, each=" an iteration")
    python_objects.add(account, findings.get("objects"), findings.get("lines"), collect)
    return account.to_dict() | {"seconds": 0.0, "runs": []}
