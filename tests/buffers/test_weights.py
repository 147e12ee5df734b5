"""What a survey says that a container's items weigh, against the allocators' own counts."""

import json
import os
import subprocess
import sys

import pytest

WEIGHED = """
import collections, dataclasses, gc, io, json, sys
import numpy as np
from leakcheck.worker.buffers.survey import Surveyor
from leakcheck.worker.heap import Heap

def weigh(make, count=300):
    make(0)
    held = collections.deque(maxlen=10**6)
    gc.collect()
    before = heap.live_bytes()
    held.extend(map(make, range(count)))
    gc.collect()
    taken = heap.live_bytes() - before
    (holding,) = [each for each in Surveyor().survey() if each.name == "held"]
    return taken, holding.bytes, holding.doubt

heap, found = Heap(), {}
%s
print(json.dumps(found))
"""

OBJECTS = """
@dataclasses.dataclass
class Step:
    reward: float
    note: str

frames = [np.ones(100)]
def shares_frames(i):
    frames.append(np.ones(100))
    return frames.pop(0), frames[0]

class Node:
    def __init__(self, parent, depth):
        self.parent, self.state, self.rules = parent, np.ones(100), rules
        self.children = [Node(self, depth - 1) for _ in range(3 if depth else 0)]

class Lazy:
    def __init__(self, i):
        self.pixels, self.load = np.ones(1000), lambda: self.pixels

rules = {name: [[name] for _ in range(100)] for name in range(1000)}
found["array"] = weigh(lambda i: np.ones(2000), 500)
found["mapped array"] = weigh(lambda i: np.ones(20_000), 100)
found["slice"] = weigh(lambda i: np.ones(1000)[:3], 500)
found["dict"] = weigh(lambda i: {"a": np.ones(10), "b": [i * 0.5, str(i)]}, 2000)
found["instance"] = weigh(lambda i: Step(i * 0.5, "x" * (i % 300)), 2000)
found["shared frames, sampled"] = weigh(shares_frames, 40_000)
found["tree with parents, sampled"] = weigh(lambda i: Node(None, 3))
found["closure over itself"] = weigh(Lazy)
found["masked array"] = weigh(lambda i: np.ma.masked_less(np.arange(2000), i))
found["records"] = weigh(lambda i: np.rec.fromarrays([np.ones(10), np.ones(10)]))
found["text array"] = weigh(lambda i: np.array([str(i)]), 2000)
found["dates"] = weigh(lambda i: np.arange(5).astype("datetime64[s]"), 5000)
"""

TABLES = """
import pandas as pd, pyarrow as pa, pyarrow.parquet as pq

words = [f"a caption of number {i}" for i in range(1000)]
def table(i=0):
    return pa.table({"number": np.ones(1000), "text": words})

def message(i):
    with pa.ipc.new_stream(sink := io.BytesIO(), dataset.schema) as writer:
        writer.write_table(table())
    return pa.ipc.open_stream(sink.getvalue()).read_next_batch()

dataset = pa.concat_tables([table()] * 20).combine_chunks()
frame = table().to_pandas()
parquet, csv = frame.to_parquet(), frame.to_csv()
found["table"] = weigh(table)
found["batches of a table"] = weigh(lambda i: table().to_batches(100))
found["message"] = weigh(message)
found["nested"] = weigh(lambda i: pa.array([{"a": [1.0] * 10, "b": w} for w in words[:300]]))
found["dictionary"] = weigh(lambda i: pa.array(words).dictionary_encode())
found["tensors"] = weigh(lambda i: pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((50, 9, 9))))
found["as NumPy's"] = weigh(lambda i: pa.array([0.5] * 2000).to_numpy())
found["frame"] = weigh(lambda i: pd.DataFrame({"number": np.ones(1000), "text": words}))
found["looked up"] = weigh(lambda i: (index := pd.Index(np.sin(np.arange(1000))), 0.5 in index))
found["frame from Parquet"] = weigh(lambda i: pd.read_parquet(io.BytesIO(parquet)))
found["frame from CSV"] = weigh(lambda i: pd.read_csv(io.StringIO(csv)))
found["beside a dataset's rows"] = weigh(lambda i: (table(), dataset.slice(i * 7919 % 19_000, 900)))
"""


@pytest.mark.parametrize(
    ("items", "kinds", "needs"),
    [(OBJECTS, 12, ()), (TABLES, 12, ("pandas", "pyarrow"))],
    ids=["objects", "tables"],
)
def test_items_weigh_what_they_were_given_within_the_stated_doubt(items, kinds, needs):
    for library in needs:
        pytest.importorskip(library)
    command = [sys.executable, "-c", WEIGHED % items]
    found = json.loads(
        subprocess.check_output(command, env=os.environ | {"PYTHONMALLOC": "malloc"})
    )
    assert len(found) == kinds
    for name, (taken, held, doubt) in found.items():
        assert abs(taken - held) <= doubt + 20_000, name  # malloc's and NumPy's small caches
        assert doubt < 0.3 * held, name
