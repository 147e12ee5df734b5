"""Probes for growth that lies in child processes."""

from typing import Dict, List

from leakcheck.protocol import Message
from leakcheck.worker.children import calls
from leakcheck.worker.probes import holders, processes
from leakcheck.worker.probes.context import CannotProbeError, ProbeContext
from leakcheck.worker.probes.growth import warm_up
from leakcheck.worker.probes.windows import Script, Window

_MOST_SEARCHED = 3  # a pool's workers are alike, and each search takes a core for seconds
_SECONDS_TO_BEGIN = 5.0


def search(context: ProbeContext) -> Script:
    """Runs the search for a holder inside the children whose heaps grow fastest."""
    yield from warm_up(context)
    before = _heaps(context)
    yield Window(context.plan["window"], context.plan["seconds"])
    growth = {pid: size - before[pid] for pid, size in _heaps(context).items() if pid in before}
    growing = sorted((pid for pid in growth if growth[pid] > 0), key=lambda pid: -growth[pid])
    if not growing:
        raise CannotProbeError("no child both grew and lived through the probe's window")
    names = {pid: processes.process_name(pid) for pid in growing[:_MOST_SEARCHED]}
    _ask(context, list(names), {"kind": "search", "main_file": context.main_file})
    done = yield Window(context.plan["window"], context.plan["seconds"])
    replies = _ask(context, list(names), {"kind": "finish", "iterations": done})
    whole = sum(growth[pid] for pid in growing)
    rows = [
        dict(reply["found"], name=f"{names[pid]} (pid {pid})", share=growth[pid] / whole)
        for pid, reply in replies.items()
    ]
    context.report("children", rows)


def inherited(context: ProbeContext) -> Script:
    """The largest of the user's containers, which are what forked children read."""
    yield Window(1, context.plan["seconds"])
    context.report("inherited", holders.largest(context.places, context.plan["census_seconds"]))


def _heaps(context: ProbeContext) -> Dict[int, int]:
    replies = _ask(context, processes.descendants(), {"kind": "read"})
    return {pid: reply["counters"].get("heap", 0) for pid, reply in replies.items()}


def _ask(context: ProbeContext, pids: List[int], request: Message) -> Dict[int, Message]:
    patience = calls.Patience(_SECONDS_TO_BEGIN, 3 * context.plan["census_seconds"])
    replies = calls.ask(pids, request, patience)
    answered = {pid: reply for pid, reply in replies.items() if reply is not None}
    if not answered:
        raise CannotProbeError("the child that grows ended, or was too busy to be searched")
    return answered
