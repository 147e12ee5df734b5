"""PyTorch's CUDA allocator, which is also ROCm's. It keeps no count for the CPU."""

from typing import Any, Optional


def device_bytes(torch: Any) -> Optional[int]:
    if not torch.cuda.is_initialized():
        return None
    return sum(torch.cuda.memory_allocated(index) for index in range(torch.cuda.device_count()))
