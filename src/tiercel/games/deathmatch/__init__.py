"""A two-player shooter on a 2D map."""
