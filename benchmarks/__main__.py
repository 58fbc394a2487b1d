"""The runner: times skdropml beside its peers, and prints ratios and quality as Markdown."""

import argparse
import importlib
import os
import subprocess
import sys
import warnings
from pathlib import Path

# Each is a function in a module of the suites folder.
SUITES = {
    "coding": ["lasso", "pursuit", "masked", "calls"],
    "shapes": ["shapes", "fresh", "penalties", "archetypes"],
    "dictionary": ["learning", "factors", "quality"],
    "metric": ["labels", "dropouts", "streams", "text"],
    "tables": ["tables", "few", "embeddings"],
    "triplets": ["triplets"],
    "pictures": ["denoising"],
    "embeddings": ["concepts", "recovery", "huge", "autoencoders"],
    "constraints": ["constraints"],
    "network": ["network", "profile"],
    "scale": ["memory", "cluster", "startup"],
    "sweep": ["sweep"],
    "gpu": ["gpu"],
}
_FIND_KERNEL = (
    "import numpy, threadpoolctl; print(threadpoolctl.threadpool_info()[0].get('architecture', ''))"
)


def give_every_openblas_the_same_kernel():
    """Keep the old OpenBLAS inside SPAMS from falling back to slow code on a new processor."""
    for name in "OPENBLAS_L2_SIZE", "OPENBLAS_CORETYPE":
        os.environ.pop(name, None)
    if kernel := subprocess.check_output([sys.executable, "-c", _FIND_KERNEL], text=True).strip():
        os.environ["OPENBLAS_CORETYPE"] = kernel


def main():
    modules = {name: module for module, names in SUITES.items() for name in names}
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="+", choices=list(modules), metavar="suite", help=", ".join(modules)
    )
    parser.add_argument("--data", type=Path, help="a folder of NAME.npz files; by default, OpenML")
    parser.add_argument(
        "--only", nargs="+", metavar="NAME", help="just these data sets or workloads"
    )
    parser.add_argument(
        "--old-python", help="a Python with scikit-learn 1.5, PyLMNN and metric-learn"
    )
    parser.add_argument("--plot", type=Path, help="where 'learning' or 'triplets' saves its plot")
    options = parser.parse_args()
    give_every_openblas_the_same_kernel()  # before NumPy is imported
    os.environ["SCIPY_ARRAY_API"] = "1"
    os.environ["PYTHONWARNINGS"] = "ignore"  # scikit-learn's jobs warn for each row
    warnings.filterwarnings("ignore", module="sklearn")
    for name in options.suites:
        print(f"\n## {name}", flush=True)
        getattr(importlib.import_module(f"benchmarks.suites.{modules[name]}"), name)(options)


if __name__ == "__main__":
    main()
