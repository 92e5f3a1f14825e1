"""Decides exactly whether a set of states is empty, in the arithmetic of `act`."""
