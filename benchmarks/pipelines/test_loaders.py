"""Healthy loaders with two worker processes and 224 × 224 images, each run twenty times.

    pytest -m leak -n 4 benchmarks/pipelines/test_loaders.py --leak-strict

Every scenario runs at the default settings.
"""

import time

import numpy as np
import pytest

SIDE, BATCH, STEP_SECONDS, IMAGES = 224, 32, 0.05, 200_000

pytestmark = pytest.mark.parametrize("run", range(20))


class Images:
    def __len__(self):
        return IMAGES

    def __getitem__(self, index):
        return np.full((SIDE, SIDE, 3), index % 256, np.uint8)


def train(leak, loader):
    for _ in leak.loop(loader):
        time.sleep(STEP_SECONDS)  # the accelerator's turn


def test_dataloader(leak, run):
    torch = pytest.importorskip("torch")
    train(leak, torch.utils.data.DataLoader(Images(), BATCH, shuffle=True, num_workers=2))


def test_grain(leak, run):
    grain = pytest.importorskip("grain")
    pytest.importorskip("absl.flags").FLAGS.mark_as_parsed()
    batches = grain.MapDataset.source(Images()).shuffle(seed=run).batch(BATCH)
    batches = batches.to_iter_dataset(grain.ReadOptions(num_threads=0))
    train(leak, batches.mp_prefetch(grain.MultiprocessingOptions(num_workers=2)))


def test_pydataset(leak, run):
    keras = pytest.importorskip("keras")

    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return IMAGES // BATCH

        def __getitem__(self, index):
            images = [Images()[index * BATCH + offset] for offset in range(BATCH)]
            return np.stack(images), np.zeros(BATCH, np.float32)

    layers = keras.layers
    model = keras.Sequential(
        [keras.Input((SIDE, SIDE, 3), dtype="uint8"), layers.Cropping2D(108), layers.Flatten()]
    )
    model.add(layers.Dense(1))
    model.compile("sgd", "mse")
    pause = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: time.sleep(STEP_SECONDS)
    )
    batches = Batches(workers=2, use_multiprocessing=True)
    model.fit(batches, epochs=10**6, verbose=0, callbacks=[pause, leak.keras_callback()])
