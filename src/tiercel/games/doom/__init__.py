"""Doom duels on ViZDoom. docs/engines.md describes them."""
