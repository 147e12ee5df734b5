"""Adds what the agents in child processes count to the worker's own counters."""

import time
from collections.abc import Sequence

from leakcheck.protocol import Message
from leakcheck.signals import CHILD_HEAP, COPIED, DEVICE, FREE, HEAP, OUTSIDE, VIRTUAL
from leakcheck.worker.children import calls

_PATIENCE_SECONDS = 0.5  # for a full collection in a process with PyTorch, on a busy machine
_LEAST_PATIENCE_SECONDS = 0.02  # a busy thread hands over Python's lock within 5 ms
_WASTED_SHARE = 0.05  # of the run, on waiting for a child that is stopped or holds that lock
_SUMMED = (HEAP.name, FREE.name, VIRTUAL.name, DEVICE.name, "mappings")


class ChildHeaps:
    def __init__(self) -> None:
        self._replies: dict[int, Message] = {}
        self._patient_from = 0.0

    def refresh(self, pids: Sequence[int]) -> None:
        """A child that does not answer in time stands as it last did."""
        is_patient = time.monotonic() >= self._patient_from
        patience = _PATIENCE_SECONDS if is_patient else _LEAST_PATIENCE_SECONDS
        replies = calls.ask(pids, {"kind": "read"}, patience)
        if is_patient and None in replies.values():
            self._patient_from = time.monotonic() + patience / _WASTED_SHARE
        known = {pid: reply or self._replies.get(pid) for pid, reply in replies.items()}
        self._replies = {pid: reply for pid, reply in known.items() if reply}

    def counters(self, name: str) -> list[int]:
        return [r["counters"][name] for r in self._replies.values() if name in r["counters"]]

    def add_to(self, values: dict[str, float], counts: dict[int, int], cost: int) -> None:
        """`counts` are the children's resident bytes by pid, and `cost` what they really add."""
        if any(reply["inherited"] for reply in self._replies.values()):
            inherited = sum(reply["inherited"] for reply in self._replies.values())
            values[COPIED.name] = max(cost - (sum(counts.values()) - inherited), 0)
        for name in _SUMMED:
            if (sizes := self.counters(name)) and (name in values or name == DEVICE.name):
                values[name] = values.get(name, 0) + sum(sizes)
        if HEAP.name in values and (heaps := self.counters(HEAP.name)):
            values[CHILD_HEAP.name] = sum(heaps)
            values[OUTSIDE.name] -= sum(_mallocs(r["counters"]) for r in self._replies.values())


def _mallocs(counters: dict[str, int]) -> int:
    """A child's pages that are malloc's: new ones, or those it copied to fill an inherited hole."""
    if HEAP.name not in counters:
        return 0
    return max(counters["anonymous"] - counters[OUTSIDE.name], counters[HEAP.name], 0)
