"""Imports of optional dependencies."""

from importlib import import_module
from typing import Any


def import_extra(module_name: str, extra: str) -> Any:
    """Import a module. If it is missing, raise a ValueError that names the extra to install."""
    try:
        return import_module(module_name)
    except ImportError as error:
        raise ValueError(
            f"Importing {module_name} requires the extra {extra!r} ({error}). "
            f"In Tiercel's source directory, run: pip install '.[{extra}]'"
        ) from None
