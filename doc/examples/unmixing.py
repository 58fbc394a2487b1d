"""Find the pure materials of a simulated hyperspectral scene, and each pixel's shares of them."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

from skdropml import OnlineDictionaryLearner

rng = np.random.default_rng(0)
materials = 0.4 + gaussian_filter(rng.normal(0, 0.45, (3, 120)), (0, 8))
shares = softmax(gaussian_filter(rng.normal(0, 60, (80, 80, 3)), (6, 6, 0)), axis=2)
pixels = shares.reshape(-1, 3) @ materials + rng.normal(0, 0.01, (6400, 120))

learner = OnlineDictionaryLearner(3, sum_to_one=True, random_state=0)
found = learner.fit_transform(pixels).reshape(80, 80, 3)

_, (spectra, scene) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
spectra.plot(materials.T, "k:")
for atom, color in zip(learner.components_, ["red", "green", "blue"], strict=True):
    spectra.plot(atom, color)
spectra.set(
    title="archetypes, and the true materials (dotted)", xlabel="band", ylabel="reflectance"
)
scene.imshow(found.clip(0, 1))
scene.set(title="shares", xticks=[], yticks=[])
plt.show()
