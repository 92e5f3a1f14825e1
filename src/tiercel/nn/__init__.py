"""Multilayer perceptrons and their optimizer. This package operates on arrays only."""
