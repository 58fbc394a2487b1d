"""What the two examples on photographs share."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image


def load_photograph():
    """Load a part of scikit-learn's china.jpg (by danielbuechele, CC BY 2.0), in grey."""
    return load_sample_image("china.jpg")[60:316, 60:316].mean(axis=2) / 255


def psnr(image, truth):
    """Compute the peak signal-to-noise ratio, in decibels."""
    return -10 * np.log10(np.mean((image.clip(0, 1) - truth) ** 2))


def show(images):
    """Draw titled images side by side, and return one more axes."""
    _, axes = plt.subplots(1, len(images) + 1, figsize=(13, 3.6), layout="constrained")
    for ax, (title, image) in zip(axes, images.items(), strict=False):
        ax.imshow(image, cmap="gray", vmin=0, vmax=1)
        ax.set_title(title)
        ax.set_axis_off()
    return axes[-1]
