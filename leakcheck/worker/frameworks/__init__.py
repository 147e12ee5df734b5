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
    has_accelerator: Optional[Reader] = None  # in a runtime that has started
    pool_bytes: Optional[Reader] = None  # live, in main memory that is not malloc's
    pool_addresses: Optional[Reader] = None  # within the mappings that hold that
    settle: Optional[Reader] = None  # is called before resident pages are counted


TABLE = (
    Framework("tensorflow", tensorflow.device_bytes, tensorflow.has_accelerator),
    Framework("torch", pytorch.device_bytes, pytorch.has_accelerator),
    Framework("jax", jax.device_bytes, jax.has_accelerator),
    Framework("pyarrow", None, None, arrow.pool_bytes, arrow.pool_addresses, arrow.settle),
)


def device_bytes() -> Optional[int]:
    """None until the scenario has started a runtime."""
    sizes = _ask("device_bytes")
    return sum(sizes) if sizes else None


def has_accelerator() -> bool:
    return any(_ask("has_accelerator"))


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
