"""Threats (the sets that an adversary may move in) and searches (how it looks in them). Plain torch."""

from rst.attacks.fgsm import FGSM, NFGSM
from rst.attacks.freezing import frozen
from rst.attacks.gaussian import GaussianNoise
from rst.attacks.l1 import L1
from rst.attacks.losses import cross_entropy, kl_divergence
from rst.attacks.pgd import PGD
from rst.attacks.search import BaseSearch, Found, Loss, Network, Search
from rst.attacks.spatial import Grid, Spatial, WorstOf
from rst.attacks.threats import L2, Ball, Linf

Threat = Ball | Spatial

__all__ = [
    "FGSM",
    "L1",
    "L2",
    "NFGSM",
    "PGD",
    "Ball",
    "BaseSearch",
    "Found",
    "GaussianNoise",
    "Grid",
    "Linf",
    "Loss",
    "Network",
    "Search",
    "Spatial",
    "Threat",
    "WorstOf",
    "cross_entropy",
    "frozen",
    "kl_divergence",
]
