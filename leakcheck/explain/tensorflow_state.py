"""What piles up inside TensorFlow, in words."""

from leakcheck.explain.explanation import Cause, Explanation, Rank
from leakcheck.explain.python_objects import chain_to_many, how_many, place
from leakcheck.protocol import Message

# Generous sizes for one of each, apart from its data: what comes so rarely that it could not make
# up the growth at this size is listed, and not named as the cause.
_PLAUSIBLE_BYTES = 10e6

# In the order in which one brings the others with it.
_WORDING = {
    "tapes": (
        "Each eager tf.py_function call leaves its gradient tape, inputs and outputs in "
        "TensorFlow's tape_cache",
        "call tf.numpy_function from a tf.function or a Dataset.map.",
    ),
    "sessions": ("Sessions are opened and never closed", "close each, or use one for all steps."),
    "py_funcs": (
        "Functions pile up in TensorFlow's py_func registry, with all that they refer to",
        "make the py_func or the from_generator dataset once, outside the loop.",
    ),
    "operations": (
        "The TensorFlow graph grows by new operations",
        "build them once and feed placeholders; graph.finalize() makes this mistake an error.",
    ),
    "iterators": (
        "tf.data iterators stay open, each with its buffers",
        "drop each iterator when done, or make one and keep reading from it.",
    ),
    "traces": (
        "is retraced, and every trace is kept",
        "define it once, pass tensors instead of Python numbers, and give an input_signature "
        "with None for each size that varies.",
    ),
    "graphs": ("tf.Graph objects are kept", "drop every tensor and operation of a finished graph."),
}
_HELD_TYPES = {"sessions": "Session", "iterators": "Iterator", "graphs": "Graph"}


def add(
    explanation: Explanation, changes: list[Message], objects: Message | None, lines: Message | None
) -> None:
    changes = sorted(changes, key=lambda c: (list(_WORDING).index(c["what"]), -c["count"]))
    explanation.add_table("TensorFlow", [(None, _describe(change)) for change in changes])
    for change in changes:
        if change["count"] * _PLAUSIBLE_BYTES >= explanation.total:
            sentence = _describe(change) + _holder(change, objects)
            if lines and lines["lines"]:
                sentence += f", at {place(lines['lines'][0])}"
            advice = _WORDING[change["what"]][1]
            rank = Rank.UNCLOSED if change["what"] in ("sessions", "iterators") else Rank.TENSORFLOW
            explanation.causes.append(Cause(rank, 1.0, sentence + ".", advice))
            return


def _describe(change: Message) -> str:
    text = f"{_WORDING[change['what']][0]}: {how_many(change['count'])}"
    if change["what"] == "operations":
        kinds = sorted(change["kinds"], key=lambda name: -change["kinds"][name])
        return f"{text} ({', '.join(kinds[:6])}{', …' * (len(kinds) > 6)})"
    if change["what"] == "traces":
        first, last = change["inputs"][0], change["inputs"][-1]
        inputs = f", for {first} and then {last}" if first != last else ", for the same inputs"
        return f"The function `{change['name']}` {text}{inputs}"
    return text


def _holder(change: Message, objects: Message | None) -> str:
    wanted = _HELD_TYPES.get(change["what"])
    for holder in objects["holders"] if objects and wanted else ():
        types = [step["type"] for step in holder["steps"][holder["counted"] :]]
        if holder["is_users"] and any(wanted in name for name in types):
            return f", held by {chain_to_many(holder)}"
    return ""
