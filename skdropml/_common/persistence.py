"""What a saved model holds, and how that of each earlier format becomes the present one.

An estimator saves its parameters, its public fitted attributes, and the records below. A record is
saved as a dict, so a file names no private class and holds only arrays and built-in types.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from skdropml._common.arrays import to_numpy

# To change the schema or add a parameter, raise this, and add a step to _MIGRATIONS.
FORMAT_VERSION = 2

SCHEMA = {
    "dictionary.State": (
        "dictionary sums mean_dictionary mean_usage mean_squares spread seed n_seeded n_rows "
        "next_atom last_review n_refusals swap"
    ),
    "dictionary.Statistics": "A B",
    "dictionary.Spread": "center distances observed",
    "dictionary.Swap": "positions atoms gain n_rows",
}

Saved = dict[str, Any]
Class = TypeVar("Class", bound=type)
_CLASSES: dict[str, type] = {}
_NAMES: dict[type, str] = {}


def record(name: str) -> Callable[[Class], Class]:
    """Mark the class that holds a record of the schema. Its constructor takes the fields."""

    def register(cls: Class) -> Class:
        _CLASSES[name], _NAMES[cls] = cls, name
        return cls

    return register


def pack(value: Any) -> Any:
    """Spell records out as dicts. Arrays are shared with the original, and lists are not."""
    if name := _NAMES.get(type(value)):
        return _record(name, **{key: pack(getattr(value, key)) for key in SCHEMA[name].split()})
    if sp.issparse(value):
        return _record("csr", parts=(value.data, value.indices, value.indptr), shape=value.shape)
    return [pack(item) for item in value] if isinstance(value, list) else value


def unpack(value: Any) -> Any:
    """Undo :func:`pack`."""
    if isinstance(value, list):
        return [unpack(item) for item in value]
    if not isinstance(value, dict):
        return value
    if (name := value["record"]) == "csr":
        return sp.csr_array(value["parts"], shape=value["shape"])
    return _CLASSES[name](**{key: unpack(value[key]) for key in SCHEMA[name].split()})


def _record(name: str, /, **fields: Any) -> Saved:
    return {"record": name, **fields}


def save(attributes: Saved) -> Saved:
    """Turn an estimator's attributes into what is pickled."""
    own = {key: pack(attributes[key]) for key in ("_state", "loss_curve_") if key in attributes}
    return attributes | own | {"_format_version": FORMAT_VERSION}


def load(saved: Saved) -> Saved:
    """Turn what any release has pickled into an estimator's attributes."""
    saved = dict(saved)
    if (version := saved.pop("_format_version")) > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, and this skdropml reads formats "
            f"up to {FORMAT_VERSION}. Upgrade skdropml."
        )
    for migrate in _MIGRATIONS[version - 1 :]:
        migrate(saved)
    return saved | ({"_state": unpack(saved["_state"])} if "_state" in saved else {})


def _from_format_1(saved: Saved) -> None:
    if saved.get("transform_algorithm") == "auto" and saved["transform_alpha"] is not None:
        saved["transform_n_nonzero_coefs"] = None  # It was ignored, and is now refused.
    if "_sums" in saved:
        _dictionary_from_format_1(saved)


def _dictionary_from_format_1(saved: Saved) -> None:
    (A, B, _), progress = saved.pop("_sums"), saved.pop("_progress")
    # Only the rows' mean norm was kept. As their distance from zero, it gives the same penalty.
    distances = np.full(min(progress["n_norms"], 1024), progress["mean_norm"])
    spread = {"distances": distances, "observed": np.ones_like(distances)}
    atoms = np.array(to_numpy(saved["components_"]))
    saved["_state"] = _record(
        "dictionary.State",
        dictionary=atoms,
        sums=_record("dictionary.Statistics", A=A, B=B),
        mean_dictionary=atoms,
        mean_usage=to_numpy(saved["atom_usage_"]).astype(float),
        mean_squares=to_numpy(A).diagonal().astype(float),
        spread=_record("dictionary.Spread", center=np.zeros(atoms.shape[1]), **spread),
        n_refusals=0,
        swap=None,
        **{k: progress[k] for k in ("seed", "n_seeded", "n_rows", "next_atom", "last_review")},
    )


_MIGRATIONS = [_from_format_1]
