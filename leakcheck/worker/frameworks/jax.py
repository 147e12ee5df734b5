"""JAX's devices."""

import sys
from typing import Any, Optional


def _has_started() -> bool:
    # Every public way to ask would start a backend.
    return bool(sys.modules["jax._src.xla_bridge"]._backends)


def has_accelerator(jax: Any) -> bool:
    return _has_started() and jax.default_backend() != "cpu"


def device_bytes(jax: Any) -> Optional[int]:
    if not _has_started():
        return None
    statistics = [device.memory_stats() for device in jax.local_devices()]
    if all(statistics):
        return sum(device["bytes_in_use"] for device in statistics)
    return sum(array.nbytes for array in jax.live_arrays())  # the CPU keeps no statistics
