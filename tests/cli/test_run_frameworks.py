"""`leakcheck run` on loops that are a library's, and on leaks in a loader's process."""

import importlib.util
import os

import pytest
from scenario_runs import lean_tensorflow
from script_runs import run_fixture, write  # noqa: F401

FIT = """
    import keras, numpy as np
    class Preview(keras.callbacks.Callback):
        kept = []
        def on_train_batch_end(self, batch, logs=None):
            self.kept.append(bytes(50_000)); time.sleep(0.005)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    x = np.ones((64_000, 4))
    model.fit(x, x[:, :1], epochs=10**6, verbose=0, callbacks=[Preview()])
"""
# The loop is in an installed package that leakcheck knows nothing of.
TRAINER = """
    def drive(step, data):
        for batch in data:
            step(batch)
"""
CONSUMED = """
    sys.path.append("site-packages")
    import trainer, {library}
    kept = []
    def step(batch):
        kept.append(bytes(50_000)); time.sleep(0.005)
    trainer.drive(step, {data})
"""
DATASET = CONSUMED.format(library="tensorflow", data="tensorflow.data.Dataset.range(10**9)")
LOADER = CONSUMED.format(library="torch", data="torch.utils.data.DataLoader(range(10**9))")


@pytest.mark.parametrize(
    ("library", "source", "loop"),
    [
        ("keras", FIT, "Keras's fit at train.py:10"),
        ("tensorflow", DATASET, "Trainer's drive at train.py:7"),
        ("torch", LOADER, "Trainer's drive at train.py:7"),
    ],
    ids=["fit", "dataset", "loader"],
)
def test_a_librarys_loop_is_found_and_its_leak_explained(run, tmp_path, library, source, loop):
    write(tmp_path, TRAINER, "site-packages/trainer.py")
    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} is not installed")
    ran = run(source, "--max-seconds=4", env=os.environ | lean_tensorflow())
    assert ran.returncode == 1, ran.output
    assert ran.result["loop"].startswith(loop)
    assert "kept → list" in ran.cause


RETRACES = """
    import tensorflow as tf
    @tf.function
    def scaled(x, rate):
        return x * rate
    for step in range(10**9):
        scaled(tf.ones(8), step)
"""
# Each iterator brings py_funcs, traces and threads with it.
KEEPS_ITERATORS = """
    import tensorflow as tf
    readers, spec = [], tf.TensorSpec([], tf.int32)
    while True:
        rows = tf.data.Dataset.from_generator(lambda: range(9), output_signature=spec)
        readers.append(iter(rows))
"""
# In both, what TensorFlow gains is little or no part of the leak.
RETRACES_BESIDE_A_LIBRARYS_LEAK = (
    RETRACES + "        vars(os).setdefault('log', []).append(bytes(10**6)); time.sleep(0.02)"
)
EVALUATES_DURING_THE_SEARCH = """
    import tracemalloc, tensorflow as tf
    kept, readers, rows = [], [], tf.data.Dataset.range(9)
    for step in range(10**9):
        kept.append(tf.constant(1.0) + step); time.sleep(0.005)
        if tracemalloc.is_tracing() and step % 100 == 0:
            readers += [iter(rows), iter(rows)]
"""


@pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="it needs TensorFlow")
@pytest.mark.parametrize(
    ("source", "words"),
    [
        (RETRACES, ["The function `scaled` is retraced", "train.py:7"]),
        (KEEPS_ITERATORS, ["iterators stay open", "readers → list"]),
        (RETRACES_BESIDE_A_LIBRARYS_LEAK, ["os.log → list"]),
        (EVALUATES_DURING_THE_SEARCH, ["kept → list"]),
    ],
    ids=["traces", "iterators", "library", "evaluation"],
)
def test_what_piles_up_inside_tensorflow_is_named_if_it_is_the_leak(run, source, words):
    cause = run(source, "--max-seconds=2", env=os.environ | lean_tensorflow()).cause
    assert all(word in cause for word in words), cause


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_leak_in_a_child_is_explained_there(run, method):
    source = f"""
        import multiprocessing
        SEEN = []
        def load(index):
            SEEN.append(bytes(20_000)); time.sleep(0.005)
        if __name__ == "__main__":
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                for index in range(10**9):
                    pool.apply(load, (index,))
    """
    ran = run(source, "--max-seconds=3")
    assert ran.returncode == 1, ran.output
    assert ran.cause.startswith("In the child process")
    assert "SEEN → list" in ran.cause and "train.py:5" in ran.cause
