"""Denoise a photograph with a dictionary learned on its own noisy patches, beside scikit-learn."""

import time

import matplotlib.pyplot as plt
import numpy as np
from photographs import load_photograph, psnr, show
from sklearn.decomposition import MiniBatchDictionaryLearning
from sklearn.feature_extraction.image import extract_patches_2d, reconstruct_from_patches_2d

from skdropml import OnlineDictionaryLearner
from skdropml.plotting import plot_atoms

NOISE = 0.08
clean = load_photograph()
noisy = clean + np.random.default_rng(0).normal(0, NOISE, clean.shape)
patches = extract_patches_2d(noisy, (8, 8)).reshape(-1, 64)
means = patches.mean(axis=1, keepdims=True)
patches -= means

# Each patch is coded until what is left is as large as the noise. scikit-learn's estimator has
# no such bound, so it gets a fixed number of atoms.
common = {"n_components": 144, "alpha": 3 * NOISE, "max_iter": 2, "random_state": 0}
ours = OnlineDictionaryLearner(**common, transform_max_error=1.1 * NOISE * 8)
theirs = MiniBatchDictionaryLearning(**common, transform_n_nonzero_coefs=4)
ours.fit(patches[:500]).transform(patches[:1])  # The first call compiles, so it is not timed.

images = {f"noisy: {psnr(noisy, clean):.1f} dB": noisy}
for name, learner in ("scikit-learn", theirs), ("skdropml", ours):
    start = time.perf_counter()
    codes = learner.fit(patches[::4]).transform(patches)
    seconds = time.perf_counter() - start
    denoised = (codes @ learner.components_ + means).reshape(-1, 8, 8)
    image = reconstruct_from_patches_2d(denoised, clean.shape)
    images[f"{name}: {psnr(image, clean):.1f} dB in {seconds:.2f} s"] = image

print(*images, sep="\n")
plot_atoms(ours, (8, 8), ax=show(images)).set_title("the atoms")
plt.show()
