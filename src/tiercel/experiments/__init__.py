"""Sweeps, self-play and the reproduction of the papers' experiments."""
