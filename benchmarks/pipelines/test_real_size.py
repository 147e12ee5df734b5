"""Input pipelines at the size and pace of real training, healthy and with a planted leak.

    pytest -m leak benchmarks/pipelines --leak-strict

Every scenario runs at the default settings. A planted leak keeps one image of each batch.
"""

import time

import numpy as np
import pytest

SIDE, BATCH, STEP_SECONDS = 224, 32, 0.05
FILES, CLASSES = 2048, 8
SHUFFLE = 10_000

pytestmark = pytest.mark.parametrize(
    "planted",
    [
        pytest.param(False, id="healthy"),
        pytest.param(True, id="planted", marks=pytest.mark.leak(expect="leak")),
    ],
)


def write_photos(folder):
    """Smooth colours under noise, so that the files differ in size as photographs do."""
    from PIL import Image

    rng = np.random.default_rng(0)
    for index in range(FILES):
        colours = Image.fromarray(rng.integers(0, 256, (7, 7, 3), dtype=np.uint8))
        smooth = np.asarray(colours.resize((SIDE, SIDE), Image.BICUBIC))
        pixels = smooth + rng.normal(0, rng.uniform(2, 20), smooth.shape)
        path = folder / f"class_{index % CLASSES}" / f"{index}.jpg"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)


@pytest.fixture
def photos(leak_data):
    return leak_data("photos", write_photos)


def decoded(photos):
    import tensorflow as tf

    def load(path):
        return tf.io.decode_jpeg(tf.io.read_file(path), channels=3)

    paths = tf.data.Dataset.from_tensor_slices(sorted(map(str, photos.glob("*/*.jpg"))))
    return paths.repeat().map(load, num_parallel_calls=tf.data.AUTOTUNE)


def train(leak, dataset, planted):
    kept = []
    for images in leak.loop(dataset):
        time.sleep(STEP_SECONDS)  # the accelerator's turn
        if planted:
            kept.append(images.numpy()[0].copy())


def test_jpegs_through_a_large_shuffle(leak, photos, planted):
    import tensorflow as tf

    train(leak, decoded(photos).shuffle(SHUFFLE).batch(BATCH).prefetch(tf.data.AUTOTUNE), planted)


def test_a_directory_with_augmentation(leak, photos, planted):
    import keras
    import tensorflow as tf

    augment = keras.Sequential([keras.layers.RandomFlip(), keras.layers.RandomRotation(0.1)])
    dataset = keras.utils.image_dataset_from_directory(
        photos, image_size=(SIDE, SIDE), batch_size=BATCH, seed=0, verbose=False
    )
    dataset = dataset.map(
        lambda images, _: augment(images, training=True), num_parallel_calls=tf.data.AUTOTUNE
    )
    train(leak, dataset.prefetch(tf.data.AUTOTUNE), planted)


def test_fit_with_validation_on_a_pydataset(leak, photos, planted):
    import keras
    from PIL import Image

    paths, kept = sorted(photos.glob("*/*.jpg")), []

    class Photos(keras.utils.PyDataset):
        def __init__(self, paths):
            super().__init__(workers=2)
            self.paths = paths

        def __len__(self):
            return len(self.paths) // BATCH

        def __getitem__(self, index):
            batch = self.paths[index * BATCH : (index + 1) * BATCH]
            images = np.stack([np.asarray(Image.open(path)) for path in batch])
            if planted:
                kept.append(images[0].copy())
            return images, np.array([int(path.parent.name[-1]) for path in batch])

    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((SIDE, SIDE, 3)),
            layers.Rescaling(1 / 255),
            layers.Conv2D(8, 8, strides=8, activation="relu"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(CLASSES, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(
        Photos([path for index, path in enumerate(paths) if index % 8]),
        validation_data=Photos(paths[::8]),
        epochs=10**6,
        verbose=0,
        callbacks=[leak.keras_callback()],
    )


def test_the_data_service_on_loopback(leak, photos, planted):
    import tensorflow as tf

    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    address = dispatcher.target.split("://")[1]
    worker = service.WorkerServer(service.WorkerConfig(dispatcher_address=address))
    dataset = decoded(photos).batch(BATCH)
    dataset = dataset.apply(service.distribute("parallel_epochs", dispatcher.target))
    train(leak, dataset.prefetch(tf.data.AUTOTUNE), planted)
    del worker  # it serves for as long as it is referred to
