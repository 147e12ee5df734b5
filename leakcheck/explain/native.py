"""Native stacks in words: where most of the memory was allocated, and on whose behalf."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from leakcheck.explain.explanation import MAIN_SHARE, Cause, Explanation, Rank
from leakcheck.explain.known import KNOWN_LEAKS
from leakcheck.explain.python_objects import chain_to_many, place, place_in_full
from leakcheck.protocol import NO_LINE, Message
from leakcheck.units import format_size

_MOST = 0.6  # of the native bytes, for one frame to stand for them all
_NOTABLE = 0.1  # and for one to be named at all
_CALLERS_SHOWN = 3
_GRAPH_DATA = re.compile(r"TensorProto|AttrValue|NodeDef|GraphDef|tensor_util\.py")
# Whoever makes a tensor allocates it, so a queue shows only by its own entries, of 100 B or so.
_WRITERS_QUEUE, _QUEUED_BYTES = "snapshot_util::AsyncWriter::Write", 1000
_STAGE = re.compile(r"^tensorflow::data::(?:experimental::)?(\w+?)Dataset(?:V\d)?Op")


def _sum_by(stacks: list[Message], keys: Callable[[Message], Iterable[str]]) -> dict[str, float]:
    sizes: dict[str, float] = defaultdict(float)
    for stack in stacks:
        for key in dict.fromkeys(keys(stack)):
            sizes[key] += stack["bytes"]
    return sizes


def _add_evidence(explanation: Explanation, stacks: list[Message], with_lines: bool) -> None:
    def callers(stack: Message) -> list[str]:
        return [" ← ".join(stack["frames"][:_CALLERS_SHOWN])] if stack["frames"] else []

    sites = _sum_by(stacks, callers)
    explanation.add_evidence("Native frames", [(size, text) for text, size in sites.items()])
    if with_lines:
        lines = _sum_by(stacks, lambda s: [place_in_full(s["place"])] if s["place"] else [])
        explanation.add_evidence("Called from", [(size, text) for text, size in lines.items()])


def _where(stacks: list[Message]) -> str:
    """The innermost frame that most of the bytes pass through, and the line that called it."""
    total = sum(stack["bytes"] for stack in stacks)
    through = _sum_by(stacks, lambda stack: stack["frames"])
    frames = [frame for stack in stacks for frame in stack["frames"]]
    frame = next((frame for frame in frames if through[frame] >= _MOST * total), None)
    largest = frames[0] if frames and through[frames[0]] >= _NOTABLE * total else None
    words = f" in {frame}" if frame else f", the largest part in {largest}" if largest else ""
    lines = _sum_by(stacks, lambda stack: [place(stack["place"])] if stack["place"] else [])
    line = max(lines, key=lines.__getitem__, default=None)
    if line and lines[line] >= MAIN_SHARE * total:
        return f"{words}, called from {line}"
    stages = _sum_by(stacks, lambda s: [m[1] for m in map(_STAGE.match, s["frames"]) if m][-1:])
    stage = max(stages, key=stages.__getitem__, default=None)
    if stage and stages[stage] >= MAIN_SHARE * total:
        return f"{words}, for tf.data's {stage} stage"
    return f"{words}, on a background thread" if not lines else words


def add_growth(
    explanation: Explanation,
    found: Message,
    objects: Message | None,
    environment: Mapping[str, Any] | None,
) -> None:
    stacks = found["stacks"]
    natives = [stack for stack in stacks if not stack["is_pythons"]]
    size = sum(stack["bytes"] for stack in natives)
    _add_evidence(explanation, stacks, with_lines=explanation.share(size) >= MAIN_SHARE)
    for known in KNOWN_LEAKS:
        fitting = [stack for stack in stacks if known.fits_stack(stack["frames"] + stack["files"])]
        if fitting and known.applies_to(environment):
            part = sum(stack["bytes"] for stack in fitting)
            sentence = (
                f"A known leak: {known.what}; here {explanation.amount(part)}{_where(fitting)}."
            )
            advice = f"{known.workaround} ({known.source})"
            explanation.causes.append(Cause(Rank.KNOWN, explanation.share(part), sentence, advice))
    for index, cause in enumerate(explanation.causes):
        # Python could give no line for these objects, but the native frames say who made them.
        if cause.rank == Rank.LOST and NO_LINE in cause.sentence and stacks:
            sentence = cause.sentence.replace(f" on {NO_LINE}", _where(stacks))
            explanation.causes[index] = replace(cause, sentence=sentence)
    if not natives:
        return
    rank, sentence = Rank.NATIVE, f"Native code keeps {explanation.amount(size)}{_where(natives)}."
    owner = next((h for h in (objects["holders"] if objects else ()) if h["opaque"]), None)
    if owner and owner["is_users"]:
        rank = Rank.HOLDER
        sentence = (
            f"{chain_to_many(owner)} holds {owner['opaque'][0]} objects, the likely owners of "
            f"{explanation.amount(size)} allocated{_where(natives)}."
        )
    explanation.causes.append(Cause(rank, explanation.share(size), sentence))


def add_peak(explanation: Explanation, found: Message, block: Message | None) -> None:
    stacks, size = found["stacks"], found["bytes"]
    if not stacks:
        return
    _add_evidence(explanation, stacks, with_lines=True)
    amount = format_size(size)
    if block and block["of"]:
        amount = f"{size / block['of']:.1f} copies of the input ({amount})"
    in_graph = [s for s in stacks if _GRAPH_DATA.search(" ".join(s["frames"] + s["files"]))]
    if explanation.share(sum(stack["bytes"] for stack in in_graph)) >= MAIN_SHARE:
        sentence = (
            "The data is written into the TensorFlow graph as a constant, and copied each time "
            f"that the graph is handed on: {amount} at the peak, allocated{_where(stacks)}."
        )
        advice = "feed the data through a placeholder, or read it from files."
        explanation.causes.append(Cause(Rank.TENSORFLOW, explanation.share(size), sentence, advice))
    elif (
        sum(s["bytes"] for s in stacks if any(f.endswith(_WRITERS_QUEUE) for f in s["frames"]))
        >= _QUEUED_BYTES
    ):
        sentence = (
            "Dataset.save() or snapshot() gets elements faster than it writes them, and the "
            f"queue for its writer has no limit: {amount} at the peak, allocated{_where(stacks)}."
        )
        advice = "write with tf.io.TFRecordWriter, which makes the pipeline wait."
        explanation.causes.append(Cause(Rank.KNOWN, explanation.share(size), sentence, advice))
    else:
        sentence = f"At the peak, {amount} are in use at once, allocated{_where(stacks)}."
        explanation.causes.append(Cause(Rank.NATIVE, explanation.share(size), sentence))
