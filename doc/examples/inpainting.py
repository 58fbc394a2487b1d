"""Restore a photograph that has lost half its pixels, with a dictionary learned on what is left."""

import matplotlib.pyplot as plt
import numpy as np
from photographs import load_photograph, psnr, show

from skdropml import OnlineDictionaryLearner
from skdropml.patches import restore, sample_patches

clean = load_photograph().mean(axis=2)
damaged = np.where(np.random.default_rng(0).random(clean.shape) < 0.5, np.nan, clean)
damaged[40:54, 170:230] = np.nan

learner = OnlineDictionaryLearner(144, on_missing="ignore", max_iter=5, random_state=0)
learner.fit(sample_patches(damaged, 8, 30_000, random_state=0))
# A small penalty fits the observed pixels more closely than the one that learns good atoms.
filled = restore(damaged, learner.set_params(transform_alpha=learner.alpha_ / 5), 8)
restored = np.where(np.isnan(damaged), filled, damaged)

show(
    {
        "clean": clean,
        "damaged": np.nan_to_num(damaged),
        f"restored: {psnr(restored, clean):.1f} dB": restored,
    }
)
plt.show()
