"""Redraw the manual's pictures from the examples: ``python doc/draw.py``."""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE / "examples"))
plt.switch_backend("agg")
for picture in sorted((HERE / "pictures").glob("*.jpg")):
    runpy.run_path(str(HERE / "examples" / f"{picture.stem}.py"))
    plt.savefig(picture, dpi=80)
    plt.close("all")
