"""PyTorch's CUDA allocator, which is also ROCm's. It keeps no count for the CPU."""

from typing import Any, Optional


def has_accelerator(torch: Any) -> bool:
    return bool(torch.cuda.is_initialized())


def device_bytes(torch: Any) -> Optional[int]:
    if not has_accelerator(torch):
        return None
    return sum(torch.cuda.memory_allocated(index) for index in range(torch.cuda.device_count()))
