"""Fusion ART: code storage and compiled kernels. This package operates on arrays only."""
