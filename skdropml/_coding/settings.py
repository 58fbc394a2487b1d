"""A coding problem's settings, with defaults filled in and conflicts refused."""

from dataclasses import dataclass
from typing import Any

from skdropml._common.sklearn_private import StrOptions

LASSO_NAMES = {"lasso", "lasso_lars", "lasso_cd"}
PROXIMAL = {"ista", "fista"}
PURSUITS = {"omp", "ormp", "lars"}
ALGORITHM = StrOptions({"auto", "threshold"} | LASSO_NAMES | PROXIMAL | PURSUITS)
ON_MISSING = StrOptions({"raise", "ignore"})
NAN_ADVICE = "To treat NaN as an unobserved entry, set on_missing='ignore'."


@dataclass(frozen=True)
class Settings:
    """What to solve for each row. Settings that the algorithm does not use are zero."""

    algorithm: str
    alpha: float = 0.0
    l2_penalty: float = 0.0
    n_nonzero: int = 0
    max_error: float = 0.0
    max_iter: int = 0
    positive: bool = False
    allow_missing: bool = False

    @property
    def nan_advice(self) -> str | None:
        """What to tell a user whose rows hold NaN, or ``None`` if they may."""
        return None if self.allow_missing else NAN_ADVICE


def refuse_penalty_with_count(alpha: float | None, n_nonzero: int | None) -> None:
    """Refuse to guess which of the two ``"auto"`` should drop."""
    if alpha is not None and n_nonzero is not None:
        raise ValueError(
            "transform_alpha asks for the lasso, and transform_n_nonzero_coefs for a pursuit "
            "(alpha and n_nonzero_coefs in sparse_encode). Unset one, or name the algorithm."
        )


def resolve_settings(
    shape: tuple[int, int],
    *,
    algorithm: str,
    alpha: float | None,
    n_nonzero: int | None,
    max_error: float | None,
    max_iter: int,
    l2_penalty: float,
    positive: bool,
    on_missing: str,
) -> Settings:
    """Turn valid parameters into the settings for a dictionary of this shape."""
    if algorithm == "auto":
        refuse_penalty_with_count(alpha, n_nonzero)
        algorithm = "omp" if alpha is None else "lasso"
    elif algorithm in LASSO_NAMES:
        algorithm = "lasso"
    if positive and algorithm in ("lars", "ormp"):
        raise ValueError(
            f"Positive constraint not supported for '{algorithm}' coding method. "
            "Use 'omp' or 'lasso' for non-negative codes."
        )
    if l2_penalty and algorithm in PURSUITS:
        raise ValueError(
            f"l2_penalty does not apply to '{algorithm}'. Use 'lasso', or set it to 0."
        )
    if max_error is not None and algorithm not in ("omp", "ormp"):
        raise ValueError(
            f"A max_error bound does not apply to '{algorithm}'. Use 'omp' or 'ormp', or unset it."
        )
    common: dict[str, Any] = {"positive": bool(positive), "allow_missing": on_missing == "ignore"}
    if algorithm not in PURSUITS:
        alpha = 1.0 if alpha is None else float(alpha)
        return Settings(algorithm, alpha, float(l2_penalty), max_iter=int(max_iter), **common)
    n_atoms, n_features = shape
    if n_nonzero is None:
        n_nonzero = max(n_features // 10, 1) if max_error is None else n_atoms
    n_nonzero = int(min(n_nonzero, n_atoms, n_features))
    # Without the sign constraint no atom leaves, so the count ends a pursuit long before this.
    max_iter = max(int(max_iter), 10 * n_nonzero)
    return Settings(algorithm, 0.0, 0.0, n_nonzero, float(max_error or 0), max_iter, **common)
