"""Python's objects in words: their types, their lines, and the chain that holds them."""

import math
import re

from leakcheck.explain.explanation import Cause, Explanation, Rank
from leakcheck.protocol import NO_LINE, Message
from leakcheck.units import format_number

_SAME_SIZE = 3.0  # a line and a holder within this factor of each other are taken as one thing
_LONGEST_CHAIN = 8


def place(line: Message) -> str:
    return f"{line['line']} `{line['source']}`" if line["source"] else str(line["line"])


def place_in_full(line: Message) -> str:
    return place(line) + (f", in {line['inside']}" if line["inside"] else "")


def how_many(count: float, each: str = " an iteration") -> str:
    if each and 0 < count < 0.5:
        return f"1 every {format_number(round(1 / count))} iterations"
    return format_number(round(count, 1)) + each


def _reads_on(step: Message, label: str) -> bool:
    """Named links read as one expression, but a private one means little without its type."""
    return label[:1] in (".", "[") and (not label.startswith("._") or step["type"] == "type")


def chain(holder: Message) -> str:
    """Such as `Preview.kept → list → 9,800 ndarray`."""
    steps = holder["steps"]
    name, first = steps[0]["label"], 0
    while name and first + 1 < len(steps) and _reads_on(steps[first], steps[first + 1]["label"]):
        first += 1
        name += steps[first]["label"]
    name = re.sub(r"(\.\w+)\1{2,}", r"\1\1…", name)  # a linked list
    links = [name] if name else []
    for depth, step in enumerate(steps[first:], first):
        following = steps[depth + 1]["label"] if depth + 1 < len(steps) else ""
        many = depth == holder["counted"] and holder["count"] > 1
        count = f"{holder['count']:,} " if many else ""
        links.append(count + step["type"] + following.replace("…", " → …"))
    if len(links) > _LONGEST_CHAIN:
        links[3:-4] = ["…"]
    return " → ".join(links) + (f" ({holder['array']})" if holder["array"] else "")


def chain_to_many(holder: Message) -> str:
    """Only as far as the objects that multiply."""
    return chain(holder | {"steps": holder["steps"][: holder["counted"] + 1], "array": None})


def add(
    explanation: Explanation, objects: Message | None, lines: Message | None, collects: bool
) -> None:
    if objects:
        holders = objects["holders"]
        explanation.add_evidence("Held by", [(h["bytes"], _holder_row(h)) for h in holders])
        explanation.add_evidence(
            "Python types",
            [
                (kind["bytes"], f"{kind['name']}, {_how_many_more(kind['count'], explanation)}")
                for kind in objects["types"]
            ],
        )
        explanation.causes += [
            _cause(explanation, h, lines, collects) for h in _mocks_joined(holders)
        ]
        if not objects["is_complete"]:
            explanation.remarks.append("There were too many Python objects to count them all.")
    if lines and lines["lines"]:
        rows = lines["lines"]
        explanation.add_evidence(
            "Allocated at", [(row["bytes"], place_in_full(row)) for row in rows]
        )
        sentence = f"{place(rows[0])} allocates {explanation.amount(rows[0]['bytes'])} that stays."
        explanation.causes.append(Cause(Rank.LINE, explanation.share(rows[0]["bytes"]), sentence))


def _how_many_more(count: float, explanation: Explanation) -> str:
    return how_many(count, explanation.each) if count > 0 else "growing in size"


def _holder_row(holder: Message) -> str:
    if holder["cycle"]:
        return "the cycle " + " → ".join(holder["cycle"])
    return chain(holder) if holder["steps"][0]["label"] else f"no name → {chain(holder)}"


def _mocks_joined(holders: list[Message]) -> list[Message]:
    """A mock records each call in several lists."""
    joined: dict[str, Message] = {}
    for index, holder in enumerate(holders):
        key = str(index if holder["mock"] is None else holder["steps"][: holder["mock"] + 1])
        first = joined.get(key)
        joined[key] = first | {"bytes": first["bytes"] + holder["bytes"]} if first else holder
    return list(joined.values())


def line_of(size: float, lines: Message | None) -> str:
    """ ", allocated at" the line that accounts for about as many bytes, if there is one."""

    def distance(line: Message) -> float:
        return abs(math.log(line["bytes"] / size))

    line = min(lines["lines"], key=distance, default=None) if lines and size > 0 else None
    if line is None or distance(line) > math.log(_SAME_SIZE):
        return ""
    return f", allocated {'on' if line['line'] == NO_LINE else 'at'} {place(line)}"


def _cause(
    explanation: Explanation, holder: Message, lines: Message | None, collects: bool
) -> Cause:
    share, steps = explanation.share(holder["bytes"]), holder["steps"]
    size = explanation.amount(holder["bytes"]) + line_of(holder["bytes"], lines)
    is_users = holder["is_users"] and not holder["in_tensorflow"]
    rank = Rank.USERS_HOLDER if is_users else Rank.HOLDER
    if holder["mock"] is not None:
        mock = chain(holder | {"steps": steps[: holder["mock"] + 1], "array": None})
        sentence = f"{mock} is a mock, which records every call with its arguments: {size}."
        return Cause(rank, share, sentence, "patch with a plain function, or call reset_mock().")
    if holder["cycle"]:
        cycle = " → ".join(holder["cycle"])
        if collects:
            return Cause(rank, share, f"The collector cannot free the cycle {cycle}: {size}.")
        sentence = f"The cycle {cycle} waits for the garbage collector: {size}."
        return Cause(rank, share, sentence, "break it when done, or make one link a weakref.")
    if not steps[0]["label"] and not explanation.each:
        return Cause(Rank.LOST, share, f"At the peak, a temporary {chain(holder)} holds {size}.")
    if not steps[0]["label"]:
        sentence = (
            f"No Python name reaches {chain(holder)}, so native code holds them, or an object "
            f"written in C, such as an io.StringIO: {size}."
        )
        return Cause(rank, share, sentence)
    if holder["is_slice"]:
        sentence = f"{chain(holder)}: views keep the whole arrays behind them, {size}."
        return Cause(rank, share, sentence, "keep a .copy() of the slice.")
    return Cause(rank, share, f"{chain(holder)} holds {size}.")


def add_lost(
    explanation: Explanation, lost: Message | None, objects: Message, lines: Message
) -> None:
    """What tracemalloc saw allocated, and no path from a name or the collector leads to."""
    if not lost:
        return
    counts = {name: n - objects["counts"].get(name, 0) for name, n in lost["counts"].items()}
    most = max(counts.values(), default=0)
    # A few come and go with any run of the interpreter.
    names = [n for n in counts if counts[n] >= most / 4 and counts[n] * lost["iterations"] > 5]
    if not names:
        return
    names.sort(key=lambda name: -counts[name])
    rows = [f"{name}, {how_many(counts[name])}" for name in names[:4]]
    explanation.add_table("Objects that nothing reaches", [(None, row) for row in rows])
    size = lines["bytes"] - max(objects["bytes"], 0)
    ending = explanation.amount(size) + line_of(size, lines)
    if lost["cycle"]:
        cycle = " → ".join(lost["cycle"])
        sentence = f"The collector cannot see the cycle {cycle} through an object array: {ending}."
        advice = "hold the objects in a list, or point back with a weakref."
    else:
        sentence = (
            f"Native code keeps a reference to objects that no Python name reaches "
            f"({'; '.join(rows)}): {ending}."
        )
        advice = "look for a missing Py_DECREF, or a native cache, in what handles these objects."
    explanation.causes.append(Cause(Rank.LOST, explanation.share(size), sentence, advice))
