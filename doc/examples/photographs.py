"""What the examples on pictures share."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image


def load_photograph():
    """Load a part of scikit-learn's china.jpg (by danielbuechele, CC BY 2.0)."""
    return load_sample_image("china.jpg")[60:316, 60:316] / 255


def psnr(image, truth):
    """Compute the peak signal-to-noise ratio, in decibels."""
    return -10 * np.log10(np.mean((image.clip(0, 1) - truth) ** 2))


def show(images):
    """Draw titled images side by side."""
    _, axes = plt.subplots(1, len(images), figsize=(3.2 * len(images), 3.5), layout="constrained")
    for ax, (title, image) in zip(axes, images.items(), strict=True):
        ax.imshow(image.clip(0, 1), cmap="gray", vmin=0, vmax=1)
        ax.set_title(title)
        ax.set_axis_off()
    print(*images, sep="\n")
