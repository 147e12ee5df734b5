"""Files, threads, child processes and mappings in words."""

from leakcheck.explain.explanation import MAIN_SHARE, Cause, Explanation, Rank
from leakcheck.explain.python_objects import how_many
from leakcheck.protocol import Message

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


def add(explanation: Explanation, found: Message, signal: str) -> None:
    # A child brings threads and pipes with it, and a thread a mapping: the first is the cause.
    rising = [topic for topic in _COUNTS if any(row["more"] > 1 for row in found.get(topic, ()))]
    for topic in rising if explanation.each else ():
        rows = [
            f"{row['name']}, {how_many(row['rate'], explanation.each)}"
            for row in found[topic]
            if topic == rising[0] or not (topic == "mappings" or "in the child" in row["name"])
        ]
        title, advice = _COUNTS[topic]
        explanation.add_table(f"{title} that pile up", [(None, row) for row in rows])
        if signal in _COUNTS and topic == rising[0]:
            sentence = f"{title} pile up, such as {rows[0]}."
            is_native = topic == "threads" and found[topic][0]["name"].endswith("(native)")
            rank = Rank.NATIVE_THREADS if is_native else Rank.SYSTEM
            explanation.causes.append(Cause(rank, 1.0, sentence, advice))
    parts = []
    for topic, (wording, advice) in _BYTES.items():
        rows = found.get(topic, [])
        parts += [(row["rate"], row["name"]) for row in rows]
        if rows and signal not in _COUNTS:
            # Several loaders that each grow a little are one cause.
            size = sum(row["rate"] for row in rows)
            alone = explanation.share(rows[0]["rate"]) >= 2 * MAIN_SHARE or len(rows) == 1
            name = rows[0]["name"] + ("" if alone else f", with {len(rows) - 1} more,")
            sentence = wording.format(name=name, size=explanation.amount(size))
            explanation.causes.append(Cause(Rank.SYSTEM, explanation.share(size), sentence, advice))
    explanation.add_evidence("Outside this process's heap", parts)
