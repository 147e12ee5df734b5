"""Arrow's default pool, which has a mimalloc or a jemalloc of its own."""

from typing import Any, List, Optional, Set

_SIZES = (64, 1 << 20)  # jemalloc keeps small and large blocks in different mappings
_REGION_BYTES = 1 << 20  # one address in each is enough, and keeps the set small

_addresses: Set[int] = set()


def _pool(pyarrow: Any) -> Any:
    pool = pyarrow.default_memory_pool()
    return pool if pool.backend_name != "system" and pool.max_memory() else None


def pool_bytes(pyarrow: Any) -> Optional[int]:
    pool = _pool(pyarrow)
    return None if pool is None else int(pool.bytes_allocated())


def pool_addresses(pyarrow: Any) -> Optional[List[int]]:
    """The pool does not say where it lies, but a block from it does."""
    if _pool(pyarrow) is None:
        return None
    for size in _SIZES:
        address = pyarrow.allocate_buffer(size).address
        if all(abs(address - known) > _REGION_BYTES for known in _addresses):
            _addresses.add(address)
    return list(_addresses)
