"""Denoise a photograph with a dictionary learned on its own noisy patches."""

import matplotlib.pyplot as plt
import numpy as np
from photographs import load_photograph, psnr, show

from skdropml.patches import denoise

clean = load_photograph()
noisy = clean + np.random.default_rng(0).normal(0, 0.1, clean.shape)
denoised = denoise(noisy, 0.1, channel_axis=-1, random_state=0)

show(
    {
        "clean": clean,
        f"noisy: {psnr(noisy, clean):.1f} dB": noisy,
        f"denoised: {psnr(denoised, clean):.1f} dB": denoised,
    }
)
plt.show()
