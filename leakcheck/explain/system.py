"""Files, threads, child processes and mappings in words."""

from leakcheck.explain import owners
from leakcheck.explain.explanation import MAIN_SHARE, Cause, Explanation, Rank, how_many
from leakcheck.explain.findings import Findings

_COUNTS = {
    "children": ("Child processes", "join or wait for each, or keep one pool for all epochs."),
    "threads": ("Threads", "stop and join each, or keep one pool for all epochs."),
    "fds": ("Open files", "close each one, as a `with` block does."),
    "mappings": ("Memory mappings", "close each mapping, and drop the arrays that view it."),
}
_BYTES = {
    "child_bytes": (
        "The child process {name} grows by {size}.",
        "call its work directly in a scenario, where the probes can look inside.",
    ),
    "shared_bytes": ("Shared memory mappings ({name}) take {size}.", "close each mapping."),
    "copied_bytes": (
        "Writing to the copy-on-write mapping of {name} makes its pages private: {size}.",
        "copy what you change, and leave the mapping as it is.",
    ),
}


def in_children(found: Findings) -> float:
    resident = sum(row.rate for row in found.system.get("child_bytes", ()))
    return max(resident, found.slope_of("child_heap")) + found.slope_of("copied")


def outside_bytes(found: Findings) -> float:
    mapped = (
        row for topic in _BYTES.keys() - {"child_bytes"} for row in found.system.get(topic, ())
    )
    return in_children(found) + max(sum(row.rate for row in mapped), found.slope_of("tmpfs"))


def _cause(rank: Rank, share: float, sentence: str, advice: str, found: Findings) -> Cause:
    """Adds the container whose objects keep these things open, if there is one."""
    holder = owners.likely(found)
    if holder is None or rank == Rank.CHILD:
        return Cause(rank, share, sentence, advice)
    sentence += f" {owners.describe(holder)}, and these are the likely owners."
    is_shared = holder.is_users and holder.owner and holder.owner.trait == "shared"
    advice = owners.advice(holder) if is_shared or holder.cycle else advice
    return Cause(rank, share, sentence, advice, place=found.busiest_place())


def add(explanation: Explanation, found: Findings) -> None:
    signal, topics = found.result.signal, found.system
    # A child brings threads and pipes with it, and a thread a mapping: the first is the cause.
    rising = [topic for topic in _COUNTS if any(row.more > 1 for row in topics.get(topic, ()))]
    for topic in rising if explanation.each else ():
        rows = [
            f"{row.name}, {how_many(row.rate)}"
            for row in topics[topic]
            if topic == rising[0] or not (topic == "mappings" or row.in_child)
        ]
        title, advice = _COUNTS[topic]
        explanation.add_table(f"{title} that pile up", [(None, row) for row in rows])
        if signal in _COUNTS and topic == rising[0]:
            rank = Rank.NATIVE_THREADS if topics[topic][0].is_native else Rank.SYSTEM
            sentence = f"{title} pile up, such as {rows[0]}."
            explanation.causes.append(_cause(rank, 1.0, sentence, advice, found))
    parts = []
    for topic, (wording, advice) in _BYTES.items():
        sizes = topics.get(topic, [])
        parts += [(row.rate, row.name) for row in sizes]
        if sizes and signal not in _COUNTS:
            # Several loaders that each grow a little are one cause.
            size = sum(row.rate for row in sizes)
            alone = sizes[0].rate >= 2 * MAIN_SHARE * size
            name = sizes[0].name + ("" if alone else f", with {len(sizes) - 1} more,")
            sentence = wording.format(name=name, size=explanation.amount(size))
            rank = Rank.CHILD if topic == "child_bytes" else Rank.SYSTEM
            explanation.causes.append(
                _cause(rank, explanation.share(size), sentence, advice, found)
            )
    explanation.add_evidence("Outside this process's heap", parts)
