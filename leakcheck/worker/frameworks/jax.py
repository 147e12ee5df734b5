"""JAX's devices."""

import sys
from typing import Any, Optional


def device_bytes(jax: Any) -> Optional[int]:
    # Every public way to ask whether a backend has started would start it.
    if not sys.modules["jax._src.xla_bridge"]._backends:
        return None
    statistics = [device.memory_stats() for device in jax.local_devices()]
    if all(statistics):
        return sum(device["bytes_in_use"] for device in statistics)
    return sum(array.nbytes for array in jax.live_arrays())  # the CPU keeps no statistics
