"""Stands for the top-level configs/ in a checkout. A wheel has that folder here, and it wins."""

from pathlib import Path

__path__ = [str(Path(__file__).parents[1] / "configs")]
