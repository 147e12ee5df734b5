"""A `tf.data` pipeline: what each stage's buffer can hold, and the first stage that leaks."""

import math
from dataclasses import dataclass, replace

from leakcheck.explain.explanation import Cause, Explanation, Rank
from leakcheck.explain.investigation import Investigation
from leakcheck.protocol import Message
from leakcheck.units import Rate, format_size

Stage = Message

_AUTOTUNE = -1
_PREFIX_SECONDS = 3.0
_PREFIX_SHARE = 0.3  # of the growth, for a prefix to count as leaking
_MOST_SHARE = 2.0  # far more than the whole scenario lost is a buffer, filling in so short a run
_ONE_FOR_ONE = ("map", "batch", "prefetch", "shuffle", "cache", "repeat", "take", "skip", "zip")
_LEAST_BYTES = 8  # an element; below this, TensorFlow's own warming up would count
_ADVICE = {
    "prefetch": "prefetch(2): it counts elements, and after batch() each is a whole batch.",
    "shuffle": "shuffle earlier, while elements are still small, or with a smaller buffer.",
    "cache": "cache before the stage that makes elements large.",
    "interleave": "lower cycle_length, or move the buffer behind the interleave.",
}
_LEAK_ADVICE = {
    "cache": "cache() grows until its first epoch ends, and with a file it keeps an index entry "
    "for each tensor: cache fewer and larger elements, or set warmup to an epoch.",
    "group_by_window": "each key keeps a window open until it is full: use fewer keys.",
}


def label(stage: Stage) -> str:
    name = stage["name"]
    count = stage["batch_size"] or (name in ("shuffle", "prefetch") and stage["buffer_size"])
    argument = _number(count) if count else stage["function"] or "filename" * stage["file"]
    return f"{name}({argument})"


def _number(count: int) -> str:
    return "AUTOTUNE" if count == _AUTOTUNE else str(count)


def _upstream(stages: list[Stage], index: int) -> set[int]:
    return {index}.union(*(_upstream(stages, source) for source in stages[index]["inputs"]))


def _holding(stages: list[Stage], index: int) -> tuple[float | None, str]:
    """The most bytes that a stage can hold, if that is known, and how they come about."""
    stage = stages[index]
    name, element, length = stage["name"], stage["element"], stage.get("length", -1)
    batched = any(stages[each]["batch_size"] for each in _upstream(stages, index))
    noun = "batches" if batched else "elements"
    if name.endswith("Dataset") and stage["buffer_size"]:
        files = max(stage["num_parallel_reads"] or 1, 1)
        size = format_size(stage["buffer_size"])
        return files * stage["buffer_size"], f"reserves {size} for each open file"
    for inner in stage.get("inner", ()):
        if (inner["buffer_size"] or 0) > 0 and inner["element"]:
            opened = max(stage["cycle_length"] or 1, 1)
            size = opened * inner["buffer_size"] * inner["element"]
            return size, (
                f"holds {opened} inner {inner['name']}({inner['buffer_size']}) buffers × "
                f"{inner['buffer_size']:,} × {format_size(inner['element'])} = {format_size(size)}"
            )
    if not element:
        return None, "has elements of unknown size"
    count = stage["num_parallel_calls"]
    if name in ("shuffle", "prefetch"):
        count = stage["buffer_size"]
        count = min(count, length) if count and length > 0 else count
    elif name in ("cache", "from_tensor_slices", "from_tensors") and not stage["file"]:
        if length < 0:
            return None, f"holds a whole epoch of {noun}, at {format_size(element)} each"
        count = length
    if count == _AUTOTUNE:
        return None, f"holds as many {noun} of {format_size(element)} as AUTOTUNE chooses"
    if not count or count < 0:
        return None, f"passes on {noun} of {format_size(element)}"
    size = count * element
    noun = noun if count > 1 else "batch" if batched else "element"
    return size, f"holds {count:,} {noun} × {format_size(element)} = {format_size(size)}"


def add_buffers(explanation: Explanation, stages: list[Stage]) -> None:
    rows = []
    for index, stage in enumerate(stages):
        size, text = _holding(stages, index)
        text = f"{label(stage)} {text}"
        # A buffer is no part of a steady growth, and what is in memory already no part of a peak.
        counts = size is not None and not explanation.each and not stage["name"].startswith("from_")
        rows.append((size if counts else None, text))
        if counts and size and stage["inputs"]:
            advice = _ADVICE.get(stage["name"])
            explanation.causes.append(
                Cause(Rank.STAGE, explanation.share(size), text + ".", advice)
            )
    explanation.add_table("tf.data stages", rows)


@dataclass(frozen=True)
class LeakingStage:
    index: int
    slope: float  # bytes an element, read up to that stage; 0 if the whole pipeline is sound
    is_first: bool  # otherwise the search was cut short, and an earlier stage may leak


def find_leaking_stage(investigation: Investigation, stages: list[Stage]) -> LeakingStage | None:
    """Bisects, since whatever follows a leaking stage leaks too."""
    culprit = len(stages) - 1
    slope = _growth_of_prefix(investigation, stages, culprit)
    if slope is None:
        return None
    suspects = _upstream(stages, culprit) - {culprit}
    while slope and suspects:
        middle = sorted(suspects)[len(suspects) // 2]
        found = _growth_of_prefix(investigation, stages, middle)
        if found is None:
            break
        if found:
            culprit, slope = middle, found
            suspects &= _upstream(stages, middle) - {middle}
        else:
            suspects -= _upstream(stages, middle)
    return LeakingStage(culprit, slope, is_first=not suspects)


def add_leaking_stage(explanation: Explanation, stages: list[Stage], found: LeakingStage) -> None:
    if not found.slope:
        remark = "Repeated and read without the loop's body, the pipeline is sound."
        explanation.remarks.append(remark)
        return
    stage = stages[found.index]
    sentence = (
        f"The pipeline leaks {'first at' if found.is_first else 'at or before'} {label(stage)}, "
        f"stage {found.index + 1} of {len(stages)}: read up to there, it keeps "
        f"{format_size(found.slope)} an element."
    )
    advice = _LEAK_ADVICE.get(stage["name"])
    explanation.causes.append(Cause(Rank.STAGE, 1.0, sentence, advice, is_always_told=True))


def _growth_of_prefix(
    investigation: Investigation, stages: list[Stage], index: int
) -> float | None:
    """Bytes an element if it leaks, 0 if it does not, and None if that cannot be told."""
    elements = 1  # of this stage, in one of the last
    most = _MOST_SHARE * investigation.total
    for later, stage in enumerate(stages):
        if later != index and index in _upstream(stages, later):
            elements *= stage["batch_size"] or 1
            if stage["name"] not in _ONE_FOR_ONE:
                most = math.inf
    settings = replace(
        investigation.settings,
        max_slope=Rate(max(_PREFIX_SHARE * investigation.total / elements, _LEAST_BYTES)),
        max_seconds=_PREFIX_SECONDS,
        signals=("heap", "rss"),
        expect="leak",
        leaks_on=(),
        max_peak=None,
        iterations=None,
        min_iterations=None,
        warmup=0,
    )
    title = f"verdict on the pipeline up to {label(stages[index])}"
    run = investigation.run(title, settings, {"name": "prefix", "stage": index})
    result = run.result() if run else None
    if result and result.verdict == "leak" and (result.slope or 0) * elements <= most:
        return result.slope
    if result and result.verdict in ("flat", "bounded", "fragmentation"):
        return 0
    if run and not run.fault:
        investigation.skip(title, f"{_PREFIX_SECONDS:g} s were too few to tell")
    return None
