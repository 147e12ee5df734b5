"""TensorFlow's allocators, from 2.5."""

import sys
from typing import Any, Optional


def device_bytes(tf: Any) -> Optional[int]:
    # Every public way to ask whether the runtime has started would start it.
    context = sys.modules["tensorflow.python.eager.context"].context_safe()
    if context is None or not context._initialized:
        return None
    devices = tf.config.list_logical_devices()
    accelerators = [device for device in devices if device.device_type != "CPU"]
    # The CPUs share one allocator, and it counts only large tensors, and only with oneDNN.
    counted = accelerators or devices[:1]
    return sum(tf.config.experimental.get_memory_info(d.name)["current"] for d in counted)
