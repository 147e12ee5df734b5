"""Memory that libraries count themselves: on their devices, and in allocators of their own.

A library is asked only if the scenario has imported it, and a reader never starts a runtime.
"""

import sys
from typing import Any, Callable, List, NamedTuple, Optional

from leakcheck.worker.frameworks import arrow, jax, pytorch, tensorflow

Reader = Callable[[Any], Any]  # is given the module, and returns None if it has nothing to say


class Framework(NamedTuple):
    module: str
    device_bytes: Optional[Reader] = None  # live, on its devices
    pool_bytes: Optional[Reader] = None  # live, in main memory that is not malloc's
    pool_addresses: Optional[Reader] = None  # within the mappings that hold that
    settle: Optional[Reader] = None  # is called before resident pages are counted


TABLE = (
    Framework("tensorflow", device_bytes=tensorflow.device_bytes),
    Framework("torch", device_bytes=pytorch.device_bytes),
    Framework("jax", device_bytes=jax.device_bytes),
    Framework("pyarrow", None, arrow.pool_bytes, arrow.pool_addresses, arrow.settle),
)


def device_bytes() -> Optional[int]:
    """None until the scenario has started a runtime."""
    sizes = _ask("device_bytes")
    return sum(sizes) if sizes else None


def pool_bytes() -> int:
    return sum(_ask("pool_bytes"))


def pool_addresses() -> List[int]:
    return [address for addresses in _ask("pool_addresses") for address in addresses]


def settle() -> None:
    _ask("settle")


def _ask(question: str) -> List[Any]:
    answers = []
    for framework in TABLE:
        module, reader = sys.modules.get(framework.module), getattr(framework, question)
        if module is not None and reader is not None:
            try:
                answer = reader(module)
            except Exception:  # an old release, a mock, or an import that is still under way
                continue
            if isinstance(answer, (int, list)):
                answers.append(answer)
    return answers
