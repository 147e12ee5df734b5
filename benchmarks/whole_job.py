"""What following a whole training script costs, beside memray and Scalene where they are installed.

The tools take turns, and each is compared with the plain run of the same round.
"""

import argparse
import importlib.util
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRAINING = """
import sys
import numpy as np

random = np.random.default_rng(0)
images = random.integers(0, 256, (4096, 32, 32, 3), np.uint8)
labels = random.integers(0, 10, len(images))
hidden = random.normal(0, 0.01, (3072, 512)).astype(np.float32)
output = random.normal(0, 0.01, (512, 10)).astype(np.float32)

def batches():
    for chosen in random.permutation(len(images)).reshape(-1, 128):
        flipped = [images[i, :, ::-1] if random.random() < 0.5 else images[i] for i in chosen]
        yield np.stack(flipped).reshape(128, -1).astype(np.float32) / 255, labels[chosen]

for epoch in range(int(sys.argv[1])):
    for x, y in batches():
        active = np.maximum(x @ hidden, 0)
        error = np.exp(active @ output)
        error /= error.sum(axis=1, keepdims=True)
        error[np.arange(len(y)), y] -= 1
        hidden -= 1e-5 * x.T @ (error @ output.T * (active > 0))
        output -= 1e-5 * active.T @ error
"""
TOOLS = {
    "leakcheck": "-m leakcheck run --to-end",
    "memray": "-m memray run --quiet --force --output traces.bin",
    "scalene": "-m scalene run",
}


def cost(prefix: str, epochs: int, folder: str) -> tuple[float, float]:
    """Seconds by the clock, and of processor time with the tool's own."""
    used, began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    command = [sys.executable, *prefix.split(), "train.py", str(epochs)]
    subprocess.run(command, cwd=folder, capture_output=True, check=True)
    return time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("tools", nargs="*", default=list(TOOLS))
    arguments = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # threads that spin would count as the job's work
    tools = [name for name in arguments.tools if importlib.util.find_spec(name)]
    ratios: dict[str, list[tuple[float, float]]] = {name: [] for name in tools}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(TRAINING)
        for _ in range(arguments.rounds):
            plain = cost("", arguments.epochs, folder)
            print(f"plain: {plain[0]:.1f} s, {plain[1]:.1f} s of processor time", flush=True)
            for name in tools:
                clock, processor = cost(TOOLS[name], arguments.epochs, folder)
                ratios[name].append((clock / plain[0], processor / plain[1]))
    print("\n| tool | time | range | processor time |\n| --- | --- | --- | --- |")
    for name, pairs in ratios.items():
        clocks, processors = zip(*pairs, strict=True)
        middle, spread = statistics.median(clocks), f"{min(clocks):.2f} to {max(clocks):.2f}"
        print(f"| {name} | {middle:.2f}× | {spread} | {statistics.median(processors):.2f}× |")


if __name__ == "__main__":
    main()
