"""The data of PyTorch's tensors, which share it in C++, where Python counts no references."""

import functools
import sys
from typing import Any, Dict, Set, Tuple

from leakcheck.worker.buffers import weights


class Storages:
    """A base counts with the last of its views, and a storage with the last of its tensors."""

    def __init__(self, others: int) -> None:
        self._others = others
        self._met: Dict[int, int] = {}  # by the address of a base or a storage
        self._starts: Set[int] = set()  # each `from_numpy` of one array has a storage of its own

    def freed_with(self, tensor: Any) -> Tuple[int, int]:
        """The bytes and their doubt."""
        torch = sys.modules["torch"]
        if type(tensor) is not torch.Tensor or tensor.device.type != "cpu":
            return 0, 0
        if tensor._base is None:
            return self._data(tensor, 1)
        views = _views_of_base(tensor)
        if not views or not self._are_last(tensor._base._cdata, 1, views):
            return 0, 0
        size, doubt = self._data(tensor._base, 1 + views)
        records, more_doubt, _ = weights.torch_tensor(tensor._base)
        return size + records, doubt + more_doubt

    def _data(self, tensor: Any, users: int) -> Tuple[int, int]:
        if tensor.layout is not sys.modules["torch"].strided:
            return 0, 0
        skipped = tensor.storage_offset() * tensor.element_size()
        size = skipped + tensor.numel() * tensor.element_size()
        if _users_of_storage(tensor) > users:
            # Only now, since this object stays, as one more user.
            storage = tensor.untyped_storage()
            if not self._are_last(storage._cdata, users, _users_of_storage(tensor) - 1):
                return 0, 0
            size = storage.nbytes()
        start = tensor.data_ptr() - skipped
        if start in self._starts:
            return 0, 0
        self._starts.add(start)
        return weights.block(size)

    def _are_last(self, key: int, users: int, all_users: int) -> bool:
        before = self._met.get(key, 0)
        self._met[key] = before + users
        return before < max(all_users - self._others, 1) <= before + users


def _users_of_storage(tensor: Any) -> int:
    """0 where the release does not tell."""
    native = sys.modules["torch"]._C
    if not (hasattr(native, "_storage_address") and hasattr(native, "_storage_Use_Count")):
        return 0
    return int(native._storage_Use_Count(native._storage_address(tensor)))


def _views_of_base(view: Any) -> int:
    """0 if Python keeps the base too, or the release does not tell."""
    if not hasattr(view, "_use_count") or sys.getrefcount(view._base) > _references_to_a_base():
        return 0
    return int(view._base._use_count()) - 1


@functools.lru_cache(maxsize=None)
def _references_to_a_base() -> int:
    """With nothing but a view to keep it. That differs from one release to another."""
    torch = sys.modules["torch"]
    with torch.inference_mode(False):
        view = torch.empty(1, device="cpu").unsqueeze(0)
    return sys.getrefcount(view._base)
