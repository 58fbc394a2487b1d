"""Every private name that is taken from scikit-learn, so that a change there is fixed once."""

from sklearn.base import _fit_context as fit_context
from sklearn.utils._param_validation import Interval, StrOptions, validate_params

__all__ = ["Interval", "StrOptions", "fit_context", "validate_params"]
