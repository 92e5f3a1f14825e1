"""Gymnasium spaces that carry the names which rules print."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import ArrayLike, NDArray


class NamedBox(Box[np.float32]):
    """A flat Box whose entries have names.

    Args:
        names: One for each entry.
        low: The lower bound of all entries, or of each.
        high: The upper bound of all entries, or of each.
        flags: The names of the entries that are only ever 0 or 1.
        labels: For each categorical entry, the names of its values 0, 1, ...
        optional: The names of the entries that may be missing, which is given as NaN or None.
    """

    #: Whether a reader numbered the labels, so that only their names are meaningful.
    has_inferred_labels = False
    optional: frozenset[str] = frozenset()

    def __init__(
        self,
        names: Sequence[str],
        low: ArrayLike = -np.inf,
        high: ArrayLike = np.inf,
        flags: Iterable[str] = (),
        labels: Mapping[str, Sequence[str]] | None = None,
        optional: Iterable[str] = (),
    ) -> None:
        self.names = _check_names(names)
        self.optional = frozenset(optional)
        if unknown := set(self.optional).difference(self.names):
            raise ValueError(f"optional has {sorted(unknown)}, not in names={self.names}.")
        self.flags = frozenset(flags)
        self.labels = {name: _check_names(values) for name, values in (labels or {}).items()}
        value_counts = dict.fromkeys(self.flags, 2)
        value_counts |= {name: len(values) for name, values in self.labels.items()}
        if unknown := value_counts.keys() - self.names:
            raise ValueError(f"flags or labels has {sorted(unknown)}, not in names={self.names}.")
        self._value_counts = np.array([value_counts.get(name, 0) for name in self.names])
        lows = np.where(self._value_counts, 0, low).astype(np.float32)
        highs = np.where(self._value_counts, self._value_counts - 1, high).astype(np.float32)
        super().__init__(lows, highs, dtype=np.float32)

    def contains(self, x: Any) -> bool:
        """Return whether x is an element. An optional entry may be NaN."""
        if self.optional and isinstance(x, np.ndarray) and x.shape == self.shape:
            is_optional = [name in self.optional for name in self.names]
            x = np.where((x != x) & is_optional, self.low, x)
        return super().contains(x)

    def sample(self, mask: None = None, probability: None = None) -> NDArray[np.float32]:
        """Return a random element, with integers for flags and labels."""
        integers = np.floor(self.np_random.random(self.shape) * self._value_counts)
        numbers = super().sample(mask, probability)
        return np.where(self._value_counts, integers, numbers).astype(np.float32)


class NamedDiscrete(Discrete[np.int64]):
    """A Discrete space whose values 0, 1, ... have names."""

    has_inferred_labels = False  # As in NamedBox.

    def __init__(self, names: Sequence[str]) -> None:
        self.names = _check_names(names)
        super().__init__(len(names))


def _check_names(names: Sequence[str]) -> tuple[str, ...]:
    if not all(isinstance(name, str) for name in names) or len(set(names)) != len(names):
        raise ValueError(f"names is {names!r}; expected distinct strings.")
    return tuple(names)
