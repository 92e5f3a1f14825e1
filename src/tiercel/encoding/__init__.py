"""Gymnasium spaces to and from flat vectors, with their names and ranges."""
