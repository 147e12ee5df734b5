"""Keeps the collector away from a library's objects. TensorFlow's take it half a second."""

import contextlib
import gc
from typing import Iterator

from leakcheck.worker.buffers import by_type

_CAN_FREEZE = hasattr(gc, "freeze")  # from Python 3.7
# A full collection of so many takes half a second, and a pause may hold three. TensorFlow and Keras
# have half as many.
_MOST_COLLECTED = 1_500_000
_FROZEN_BY_PYTHON = 1000  # 3.12 freezes a few hundred by itself, and any program has many more

_is_locked = False
_launchers_objects = 0
_is_thawed = False  # asking the collector takes 40 ms beside TensorFlow


def freeze_for_workers() -> None:
    """Spares each worker from scanning, and so copying, all of the launcher's pages."""
    global _launchers_objects
    if _CAN_FREEZE:
        by_type.freeze()
        _launchers_objects = gc.get_freeze_count()


def is_ours() -> bool:
    """Whether we may freeze and thaw."""
    return _CAN_FREEZE and not _is_locked


def freeze() -> None:
    if is_ours():
        by_type.freeze()


@contextlib.contextmanager
def borrowed() -> Iterator[None]:
    """Lets us freeze a running program's objects, and leaves them as they were.

    What the program has frozen stays so. If it has too many objects to collect in a short pause,
    they are frozen unseen for the whole block.
    """
    global _is_locked
    is_programs = _CAN_FREEZE and gc.get_freeze_count() > _launchers_objects + _FROZEN_BY_PYTHON
    _is_locked = is_programs
    if is_ours():
        gc.freeze()  # the only way to count them without listing them
        _is_locked = gc.get_freeze_count() > _MOST_COLLECTED
        thaw(everything=True)
    try:
        yield
    finally:
        _is_locked = False
        if not is_programs:
            thaw(everything=True)


def thaw(everything: bool) -> None:
    """The collector lists no frozen object. Without `everything`, the launcher's are not needed."""
    global _is_thawed
    if is_ours() and (everything or gc.get_freeze_count() > _launchers_objects):
        gc.unfreeze()
        _is_thawed = True


def freeze_after_thaw() -> bool:
    """Whether it had to. No cycle that is alive now can be collected until the next thaw."""
    global _is_thawed
    was_thawed, _is_thawed = _is_thawed, False
    if was_thawed and is_ours():
        gc.freeze()
    return was_thawed
