"""Exported NPCs, which run without Python. docs/shipping.md describes them."""
