"""Sphinx settings. Build with ``sphinx-build -W doc doc/_build``."""

import skdropml

project = "skdropml"
release = skdropml.__version__
copyright = "the skdropml developers"

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
exclude_patterns = ["_build"]
html_theme = "furo"
myst_heading_anchors = 3
autodoc_typehints = "none"
numpydoc_show_class_members = False
