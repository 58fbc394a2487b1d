"""Denoising beside scikit-image's non-local means, tuned for each picture on the clean one."""

import numpy as np

from benchmarks.report import header, row, selected, timed
from skdropml.patches import denoise


def _psnr(image, truth):
    return -10 * np.log10(np.mean((image.clip(0, 1) - truth) ** 2))


def denoising(options):
    from skimage import data, restoration

    header("picture", "σ", "dB", "non-local means", "seconds")
    gains = []
    for name in selected(["moon", "coins", "coffee", "immunohistochemistry"], options):
        clean = getattr(data, name)()[:384, :384] / 255
        where = {"channel_axis": -1 if clean.ndim == 3 else None}
        for sigma in np.array([15, 25, 50]) / 255:
            noisy = clean + sigma * np.random.default_rng(0).normal(size=clean.shape)
            seconds, ours = timed(denoise, noisy, sigma, random_state=0, **where)
            theirs = max(
                _psnr(
                    restoration.denoise_nl_means(noisy, *sizes, h * sigma, sigma=sigma, **where),
                    clean,
                )
                for h in (0.4, 0.6, 0.8)
                for sizes in ((5, 6), (7, 8))
            )
            gains.append(_psnr(ours, clean) - theirs)
            row(name, round(255 * sigma), f"{theirs + gains[-1]:.2f}", f"{theirs:.2f}", seconds)
    print(f"\nThe mean gain is {np.mean(gains):.2f} dB.")
