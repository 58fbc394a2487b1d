"""Restore a photograph that has lost half its pixels, with a dictionary learned on what is left."""

import matplotlib.pyplot as plt
import numpy as np
from photographs import load_photograph, psnr, show
from sklearn.feature_extraction.image import extract_patches_2d, reconstruct_from_patches_2d

from skdropml import OnlineDictionaryLearner
from skdropml.plotting import plot_atoms

clean = load_photograph()
is_lost = np.random.default_rng(0).random(clean.shape) < 0.5
damaged = np.where(is_lost, np.nan, clean)
patches = extract_patches_2d(np.nan_to_num(damaged, nan=-1), (8, 8)).reshape(-1, 64)
patches[patches < 0] = np.nan  # extract_patches_2d refuses NaN.
means = np.nanmean(patches, axis=1, keepdims=True)
patches -= means

learner = OnlineDictionaryLearner(144, on_missing="ignore", max_iter=5, random_state=0)
learner.fit(patches)
# A small penalty fits the observed pixels more closely than the one that learns good atoms.
learner.set_params(transform_alpha=learner.alpha_ / 5)
filled = learner.inverse_transform(learner.transform(patches)) + means


def assemble(patches):
    """Average overlapping patches, and keep the pixels that were not lost."""
    guess = reconstruct_from_patches_2d(patches.reshape(-1, 8, 8), clean.shape)
    return np.where(is_lost, guess, damaged)


blurred, restored = assemble(np.repeat(means, 64)), assemble(filled)
images = {
    "damaged": np.nan_to_num(damaged),
    f"local means: {psnr(blurred, clean):.1f} dB": blurred,
    f"sparse codes: {psnr(restored, clean):.1f} dB": restored,
}
print(*list(images)[1:], sep="\n")
plot_atoms(learner, (8, 8), ax=show(images)).set_title("the atoms")
plt.show()
