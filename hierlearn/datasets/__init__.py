"""Classic data sets, simulated studies and one download, all as pandas frames."""

from hierlearn.datasets.classics import (
    load_cbpp,
    load_penicillin,
    load_puzzles,
    load_reedfrogs,
    load_sleepstudy,
)
from hierlearn.datasets.download import fetch_recognition
from hierlearn.datasets.simulated import make_learning, make_priming, make_recognition

__all__ = [
    "fetch_recognition",
    "load_cbpp",
    "load_penicillin",
    "load_puzzles",
    "load_reedfrogs",
    "load_sleepstudy",
    "make_learning",
    "make_priming",
    "make_recognition",
]
