import os

# SciPy reads this when it is imported, and scikit-learn's array API checks skip without it.
os.environ["SCIPY_ARRAY_API"] = "1"

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

COMMON = {"deadline": None, "derandomize": True, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=60, **COMMON)
settings.register_profile("thorough", max_examples=6000, **COMMON)
settings.load_profile("quick")


@pytest.fixture
def rng():
    return np.random.default_rng(0)
