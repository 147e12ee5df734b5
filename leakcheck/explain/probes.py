"""The table of probes. They run in its order, each only if the findings so far call for it."""

from collections.abc import Callable
from dataclasses import dataclass

from leakcheck.explain import (
    allocator,
    beyond_malloc,
    children,
    native,
    owners,
    pipeline,
    python_objects,
    system,
    tensorflow_state,
)
from leakcheck.explain.explanation import EXPLAINED, MAIN_SHARE, Cause, Explanation, Rank, how_many
from leakcheck.explain.findings import Findings
from leakcheck.explain.investigation import Investigation
from leakcheck.result import samples_of
from leakcheck.signals import BYTE_SIGNALS, COUNTS, TABLE
from leakcheck.units import format_number

# With fewer Python allocations an iteration that stay, no container is gaining new objects.
_FEWEST_BLOCKS = 0.25

Applies = Callable[[Explanation, Findings], object]
Interpret = Callable[[Explanation, Findings], None]


def _always(_: Explanation, __: Findings) -> bool:
    return True


@dataclass(frozen=True)
class Probe:
    title: str
    applies: Applies = _always  # is given the explanation so far
    # A probe in worker/probes/ as "file.name", or a function that makes its own runs.
    gather: str | Callable[[Investigation], None] | None = None
    interpret: Interpret | None = None  # adds words, whether or not this row gathered anything


def counting(title: str, applies: Applies, name: str, sentence: str, advice: str) -> Probe:
    """The row for a probe that reports "counts" of something that a library keeps."""

    def interpret(explanation: Explanation, found: Findings) -> None:
        for count in sorted(found.counts.get(name, ()), key=lambda count: -count.rate)[:1]:
            words = sentence.format(name=count.name, rate=how_many(count.rate))
            share = explanation.share_of_count(count.rate)
            place = count.place or found.busiest_place()
            explanation.causes.append(Cause(Rank.FRAMEWORK, share, words, advice, True, place))

    return Probe(title, applies, name, interpret)


def _is_named(explanation: Explanation) -> bool:
    """Whether the cause is one that a longer search could not improve on."""
    cause = explanation.main_cause()
    return cause is not None and cause.rank in (Rank.UNCLOSED, Rank.FRAMEWORK, Rank.KNOWN)


def _unreached(explanation: Explanation, found: Findings) -> float:
    """The share that Python allocated and no census has found."""
    if not (found.objects and found.lines) or _is_named(explanation):
        return 0
    # A large list that moves when it grows looks new to tracemalloc, so the verdict's rate caps it.
    return explanation.share(min(found.lines.bytes, explanation.total) - found.counted)


def _is_partly_native(explanation: Explanation, found: Findings) -> bool:
    heap = found.slope_of("heap") - found.slope_of("child_heap")
    own = max(explanation.total - system.outside_bytes(found), heap)
    is_here = own >= (1 - EXPLAINED) * explanation.total or heap > (found.result.limit or 0)
    return is_here and found.counted < EXPLAINED * own


def _outside_the_heap(_: Explanation, found: Findings) -> bool:
    children = samples_of(found.result, "children")
    has_children = any(count for _, count in children)
    return has_children or (found.result.signal != "heap" and found.result.signal in TABLE)


def _jax_keeps_objects(_: Explanation, found: Findings) -> bool:
    places = [line.place for line in found.lines.lines if line.place] if found.lines else []
    return any((place.inside or place.line).startswith("jax/") for place in places)


def _torch_may_keep_a_graph(explanation: Explanation, found: Findings) -> bool:
    environment = found.result.environment
    has_torch = environment is not None and "torch" in environment["packages"]
    return has_torch and not owners.likely(found) and _needs_stacks(explanation, found)


def _not_held_by_the_user(explanation: Explanation, found: Findings) -> bool:
    is_open = found.result.signal not in COUNTS or not owners.likely(found)
    return is_open and _unreached(explanation, found) > 1 - EXPLAINED


def _may_have_an_owner(explanation: Explanation, found: Findings) -> bool:
    """Whether a library's container may be gaining small objects that own what grows."""
    if not (found.objects and found.lines) or found.objects.has_all_roots or owners.likely(found):
        return False
    cause = explanation.main_cause()
    is_open = cause is None or cause.rank in (Rank.SYSTEM, Rank.NATIVE_THREADS, Rank.NATIVE)
    return is_open and found.lines.blocks >= _FEWEST_BLOCKS


def _held_by_nothing(explanation: Explanation, found: Findings) -> bool:
    return python_objects.has_searched_all(found) and _unreached(explanation, found) >= MAIN_SHARE


def _has_dataset(explanation: Explanation, found: Findings) -> bool:
    is_elsewhere = explanation.share(system.outside_bytes(found)) >= MAIN_SHARE
    return found.dataset and found.result.signal in BYTE_SIGNALS and not is_elsewhere


def _needs_stacks(explanation: Explanation, found: Findings) -> bool:
    cause, is_bytes = explanation.main_cause(), found.result.signal in BYTE_SIGNALS
    has_line = cause is not None and cause.place is not None
    return (
        is_bytes
        and not (_is_named(explanation) and has_line)
        and _is_partly_native(explanation, found)
    )


def _is_unexplained(explanation: Explanation, found: Findings) -> bool:
    return found.result.signal in BYTE_SIGNALS and not explanation.leading_causes()


def _peak_is_not_mallocs(explanation: Explanation, found: Findings) -> bool:
    return explanation.share(found.stacks.bytes if found.stacks else 0) < MAIN_SHARE


def _peak_may_be_pythons(explanation: Explanation, found: Findings) -> bool:
    if not found.stacks:
        return not explanation.leading_causes()
    pythons = sum(stack.bytes for stack in found.stacks.stacks if stack.is_pythons)
    return explanation.share(pythons) >= EXPLAINED


def _peak_was_missed(explanation: Explanation, found: Findings) -> bool:
    """A backlog may not form while memray slows the thread that makes it."""
    is_open = found.stacks and not explanation.leading_causes()
    is_untried = not _peak_may_be_pythons(explanation, found)
    return bool(is_open) and is_untried and _peak_is_not_mallocs(explanation, found)


def _find_leaking_stage(investigation: Investigation) -> None:
    found = investigation.findings
    found.leaking_stage = pipeline.find_leaking_stage(investigation, found.stages)


def _add_stages(explanation: Explanation, found: Findings) -> None:
    if found.stages:
        pipeline.add_buffers(explanation, found.stages)
    if found.leaking_stage:
        pipeline.add_leaking_stage(explanation, found.stages, found.leaking_stage)


def _add_counter(explanation: Explanation, found: Findings) -> None:
    """Probes count bytes, so for `leak.track` they can only say what grows beside it."""
    name = found.result.signal
    if name and name not in TABLE:
        rate = format_number(found.slope_of(name))
        sentence = f"The counter {name!r} rises by {rate} an iteration."
        explanation.causes.append(Cause(Rank.COUNTER, 1.0, sentence))


_SYSTEM, _STACKS = "files, threads and processes", "native stacks"
_ALL_ROOTS, _OBJECTS = "objects that libraries hold", "Python objects"
_STAGES = Probe("tf.data stages", _has_dataset, "stages", _add_stages)
_COPIES = Probe("copied pages", children.copy, "in_children.inherited", children.add_copies)
_FOR_GROWTH = (
    Probe("counter", interpret=_add_counter),
    Probe(_SYSTEM, _outside_the_heap, "growth.system", system.add),
    Probe("objects in children", children.grow, "in_children.search", children.add_heap),
    _COPIES,
    Probe(
        "files in RAM", beyond_malloc.files_grow, beyond_malloc.FILES_PROBE, beyond_malloc.add_files
    ),
    Probe("address space", interpret=beyond_malloc.add_address_space),
    Probe("TensorFlow's own objects", interpret=tensorflow_state.add),  # from the next row's run
    Probe(_OBJECTS, _always, "growth.python", python_objects.add),
    counting(
        "JAX's compilations",
        _jax_keeps_objects,
        "jax_compilations.count",
        "JAX recompiles {name}, {rate}, and keeps what it has compiled.",
        "pad the inputs to a few shapes, make each jax.jit once, and keep static arguments fixed.",
    ),
    counting(
        "PyTorch's graphs",
        _torch_may_keep_a_graph,
        "torch_graphs.count",
        "The autograd graph behind {name} is never freed, and gains nodes, {rate}.",
        "use .detach() or .item() on what you carry from one step to the next.",
    ),
    Probe(_ALL_ROOTS, _not_held_by_the_user, "growth.all_roots"),
    Probe("search for lost objects", _held_by_nothing, "growth.lost", python_objects.add_lost),
    _STAGES,
    Probe("leaking stage", lambda _, found: found.stages, _find_leaking_stage),
    Probe(_STACKS, _needs_stacks, "growth.native", native.add_growth),
    Probe(_ALL_ROOTS, _may_have_an_owner, "growth.all_roots"),
    Probe("long watch of Python objects", _is_unexplained, "growth.rare"),
    Probe("fragmentation", interpret=allocator.add_growth),
)
_FOR_A_PEAK = (
    _COPIES,
    Probe(_STACKS, _always, "peak.NativePeak", native.add_peak),
    Probe(_SYSTEM, _peak_is_not_mallocs, "peak.SystemPeak", system.add),
    _STAGES,
    Probe(_OBJECTS, _peak_may_be_pythons, "peak.PythonPeak", python_objects.add),
    Probe("malloc's settings", allocator.could_fit, allocator.try_remedies, allocator.add_peak),
    Probe(_OBJECTS, _peak_was_missed, "peak.PythonPeak"),
)
PROBES: dict[str | None, tuple[Probe, ...]] = {
    "leak": _FOR_GROWTH,
    "over_budget": _FOR_A_PEAK,
    "fragmentation": (
        Probe("malloc's settings", _always, allocator.try_remedies, allocator.add_growth),
    ),
}


def interpret(found: Findings) -> Explanation:
    """Puts all the findings so far into words."""
    explanation = Explanation.of(found)
    for probe in PROBES[found.result.verdict]:
        if probe.interpret:
            probe.interpret(explanation, found)
    return explanation


def gather(investigation: Investigation) -> None:
    found = investigation.findings
    for probe in PROBES[found.result.verdict]:
        if probe.gather and probe.applies(interpret(found), found):
            if isinstance(probe.gather, str):
                investigation.probe(probe.title, probe.gather)
            else:
                probe.gather(investigation)
