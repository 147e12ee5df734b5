"""Containers that gain objects whose bytes, descriptors or mappings lie outside Python."""

from leakcheck.explain.chains import chain
from leakcheck.explain.explanation import how_many
from leakcheck.explain.findings import Findings
from leakcheck.worker.findings import Holder

_STEADY_GAIN = 0.5  # objects an iteration; a library's own caches gain a few now and then
_ADVICE = {
    "graph": "each tensor keeps the autograd graph that made it: keep its .item() or .detach().",
    "shared": "each tensor is in shared memory, with a descriptor of its own: keep a .clone().",
    "closable": "close each one when you are done with it, and stop keeping it.",
    "": "stop keeping them, or keep a copy of the values: a small object can pin a large buffer.",
}


def likely(found: Findings) -> Holder | None:
    holders = found.objects.holders if found.objects else []
    owners = [
        holder
        for holder in holders
        if holder.owner
        and (holder.is_users or (holder.steps[0].label and holder.gain >= _STEADY_GAIN))
    ]
    return min(owners, key=lambda holder: not holder.is_users, default=None)


def describe(holder: Holder) -> str:
    assert holder.owner is not None
    is_outermost = holder.owner.name == holder.steps[holder.counted].type
    inside = "" if is_outermost else f", with {holder.owner.name} objects inside"
    return f"{chain(holder, holder.counted)} gains {how_many(holder.gain)}{inside}"


def advice(holder: Holder) -> str:
    assert holder.owner is not None
    return _ADVICE[holder.owner.trait]
