"""Separate haematoxylin and DAB in a stained slide, with two non-negative atoms."""

import matplotlib.pyplot as plt
import numpy as np
from photographs import show
from skimage.data import immunohistochemistry

from skdropml import OnlineDictionaryLearner

slide = immunohistochemistry().clip(1) / 255  # by the Center for Microscopy and Molecular Imaging
densities = -np.log(slide).reshape(-1, 3)  # Stains add up in optical density.
learner = OnlineDictionaryLearner(
    2, alpha=0.1, positive_code=True, positive_dict=True, random_state=0
)
learner.fit(densities[densities.max(axis=1) > 0.15])

amounts = learner.set_params(transform_alpha=0.01).transform(densities)
blue, brown = np.argsort(learner.components_[:, 2])
alone = np.exp(-amounts.T[:, :, None] * learner.components_[:, None]).reshape(2, *slide.shape)
show({"slide": slide, "haematoxylin": alone[blue], "DAB": alone[brown]})
plt.show()
