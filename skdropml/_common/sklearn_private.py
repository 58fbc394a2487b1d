"""Every private name that is taken from scikit-learn, so that a change there is fixed once."""

from sklearn.utils._param_validation import HasMethods, Interval, StrOptions, validate_params

__all__ = ["HasMethods", "Interval", "StrOptions", "validate_params"]
