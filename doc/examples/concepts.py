"""List the texts that use each atom of a dictionary of sentence embeddings most.

It needs ``pip install sentence-transformers``, and downloads all-MiniLM-L6-v2. The texts are the
first lines of the docstrings of NumPy, SciPy and scikit-learn.
"""

import sys

import numpy as np
from scipy import linalg, signal, stats  # noqa: F401 (for their docstrings)
from sentence_transformers import SentenceTransformer

from skdropml import OnlineDictionaryLearner

modules = [
    module for name, module in sys.modules.items() if name.startswith(("numpy", "scipy", "sklearn"))
]
docs = {
    item.__doc__ for module in modules for item in list(vars(module).values()) if callable(item)
}
lines = {doc.strip().partition("\n")[0] for doc in docs if isinstance(doc, str)}
texts = np.array(sorted(line for line in lines if 25 < len(line) < 90 and "(" not in line))
embeddings = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(list(texts))

learner = OnlineDictionaryLearner(256, n_nonzero_coefs=4, positive_code=True, random_state=0)
codes = learner.fit_transform(embeddings - embeddings.mean(axis=0))

for atom in np.argsort(-np.square(codes).sum(axis=0))[:8]:
    print(f"atom {atom}", *texts[np.argsort(-codes[:, atom])[:3]], sep="\n    ")
