"""A training run as one self-contained web page."""
