"""Images and their patches."""

import gzip

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_digits, load_sample_images

from bench.real.packages import debian_file


def fashion():
    """Fashion-MNIST, by Zalando Research."""
    folder, name = "/usr/share/datasets/fashion-mnist", "train-images-idx3-ubyte.gz"
    path = debian_file("dataset-fashion-mnist", "FASHION_MNIST_DIR", folder, name)
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16).reshape(-1, 784)


def fashion_patches():
    return _patches(fashion().reshape(-1, 28, 28), 6, 1_000_000)


def photographs():
    """The two in scikit-learn, which credits them to danielbuechele on Flickr (CC BY 2.0)."""
    return np.stack(load_sample_images().images)


def photo_patches():
    return _patches(photographs(), 8, 200_000)


def digits():
    """E. Alpaydin's handwritten digits, from the UCI repository by way of scikit-learn."""
    return np.ascontiguousarray(load_digits().data)


def _patches(images, side, count):
    """Squares at random places, with values from 0 to 1."""
    windows = sliding_window_view(images, (side, side), axis=(1, 2))
    places = np.random.default_rng(0).integers(windows.shape[:3], size=(count, 3))
    return windows[tuple(places.T)].reshape(count, -1) / np.float32(255)
