"""Arrow's default pool, which has a mimalloc or a jemalloc of its own."""

from typing import Any, Dict, List, Optional

_BLOCKS = 32  # jemalloc has many mappings, each a little larger than the last
_REGION_BYTES = 1 << 21  # none of them is smaller, so one address in each is enough

_addresses: Dict[int, int] = {}


def _pool(pyarrow: Any) -> Any:
    pool = pyarrow.default_memory_pool()
    return pool if pool.backend_name != "system" and pool.max_memory() else None


def pool_bytes(pyarrow: Any) -> Optional[int]:
    pool = _pool(pyarrow)
    return None if pool is None else int(pool.bytes_allocated())


def pool_addresses(pyarrow: Any) -> Optional[List[int]]:
    """The pool does not say where it lies, but blocks from it do. They are never touched."""
    pool = _pool(pyarrow)
    if pool is None:
        return None
    # Together they fill what was in use at the pool's peak, and do not raise that.
    size = (pool.max_memory() - pool.bytes_allocated()) // _BLOCKS
    for block in [pyarrow.allocate_buffer(n) for n in (1, *[size] * (_BLOCKS - 1)) if n > 0]:
        _addresses.setdefault(block.address // _REGION_BYTES, block.address)
    return list(_addresses.values())


def settle(pyarrow: Any) -> None:
    """Not all of jemalloc's mappings are found. It would give their free pages back in seconds."""
    pool = _pool(pyarrow)
    if pool is not None and pool.backend_name == "jemalloc":
        pool.release_unused()
