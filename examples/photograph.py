"""Compress a photograph, by keeping a few components of its 8 x 8 tiles.

python examples/photograph.py [PICTURE.png]
"""

import sys

import numpy as np
from sklearn.datasets import load_sample_image

from longaxis import PCA

photo = load_sample_image("china.jpg")[:424]
down, across = photo.shape[0] // 8, photo.shape[1] // 8
tiles = photo.reshape(down, 8, across, 8, 3).swapaxes(1, 2).reshape(-1, 8 * 8 * 3)

# The pixels stay uint8, and one fit serves every size.
full = PCA(64, dtype="float32").fit(tiles)

print("components  numbers kept  PSNR (dB)")
pictures, psnr = {"original": photo}, {}
for k in (4, 16, 64):
    pca = full.truncate(k)
    scores = pca.transform(tiles)
    rebuilt = pca.inverse_transform(scores).clip(0, 255).round().astype(np.uint8)
    psnr[k] = 10 * np.log10(255**2 / np.mean((rebuilt - tiles.astype(float)) ** 2))
    kept = (scores.size + pca.components_.size + pca.mean_.size) / photo.size
    print(f"{k:10}{kept:14.1%}{psnr[k]:11.1f}")
    picture = rebuilt.reshape(down, across, 8, 8, 3).swapaxes(1, 2).reshape(photo.shape)
    pictures[f"{k} components"] = picture

if len(sys.argv) > 1:
    from matplotlib import pyplot

    figure, grid = pyplot.subplots(2, 2, figsize=(10, 7), layout="constrained")
    for ax, (title, picture) in zip(grid.flat, pictures.items(), strict=True):
        ax.imshow(picture)
        ax.set_title(title)
        ax.set_axis_off()
    figure.savefig(sys.argv[1])
