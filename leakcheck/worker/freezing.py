"""Keeps the collector away from a library's objects. TensorFlow's take it half a second."""

import gc

from leakcheck.worker.buffers import by_type

_CAN_FREEZE = hasattr(gc, "freeze")  # from Python 3.7

_launchers_objects = 0
_is_thawed = False  # asking the collector takes 40 ms beside TensorFlow


def freeze_for_workers() -> None:
    """Spares each worker from scanning, and so copying, all of the launcher's pages."""
    global _launchers_objects
    if _CAN_FREEZE:
        by_type.freeze()
        _launchers_objects = gc.get_freeze_count()


def thaw(everything: bool) -> None:
    """The collector lists no frozen object. Without `everything`, the launcher's are not needed."""
    global _is_thawed
    if _CAN_FREEZE and (everything or gc.get_freeze_count() > _launchers_objects):
        gc.unfreeze()
        _is_thawed = True


def freeze_after_thaw() -> bool:
    """Whether it had to. No cycle that is alive now can be collected until the next thaw."""
    global _is_thawed
    was_thawed, _is_thawed = _is_thawed, False
    if was_thawed:
        gc.freeze()
    return was_thawed
