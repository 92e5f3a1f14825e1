"""Storage for the codes of a fusion ART network."""

from collections.abc import Sequence

import numpy as np

from tiercel.array_types import Doubles, Floats, Ints
from tiercel.art import kernels

# Not a power of two: rows with such a stride would map to the same cache sets.
_INITIAL_CAPACITY = 80


class CodeStore:
    """The committed codes of one network. The caller validates all arguments."""

    def __init__(self, channel_sizes: Sequence[int], alpha: Sequence[float]) -> None:
        self._offsets = np.cumsum([0, *channel_sizes], dtype=np.int64)
        self._alpha = np.array(alpha, np.float64)
        self.input_size = int(self._offsets[-1])
        self.set_codes(np.empty((self.input_size, 0), np.float32), np.empty(0, np.int64))

    def get_weights(self) -> Floats:
        """Return a copy of all weights, of shape (input_size, code_count)."""
        return self.field.weights[:, : self.code_count].copy()

    def get_channel_weights(self, channel: int) -> Floats:
        """Return a copy of one channel's weights, of shape (code_count, channel_size)."""
        start, stop = self._offsets[channel : channel + 2]
        return self.field.weights[start:stop, : self.code_count].T.copy()

    def get_support(self) -> Ints:
        """Return a copy of the number of inputs that each code has learned."""
        return self.field.support[: self.code_count].copy()

    def set_codes(self, weights: Floats, support: Ints) -> None:
        """Replace all codes by copies of these, and reserve capacity for at least one more."""
        self.code_count = support.size
        capacity = _INITIAL_CAPACITY
        while capacity <= self.code_count:
            capacity *= 2
        per_channel_shape = (self._alpha.size, capacity)
        self.field = kernels.CategoryField(
            weights=np.ones((self.input_size, capacity), np.float32),
            norms=np.zeros(per_channel_shape, np.float32),
            scales=np.zeros(per_channel_shape, np.float32),
            support=np.zeros(capacity, np.int64),
            overlaps=np.zeros(per_channel_shape, np.float32),
            choice_values=np.zeros(capacity, np.float32),
            offsets=self._offsets,
            alpha=self._alpha,
        )
        self.field.weights[:, : self.code_count] = weights
        self.field.support[: self.code_count] = support
        if self.code_count:
            kernels.update_norms(self.field, 0, self.code_count)

    def ensure_capacity(self) -> None:
        """Double the capacity if no column is left for the uncommitted node."""
        if self.code_count == self.field.support.size:
            self.set_codes(self.field.weights, self.field.support)

    def fit_rows(self, rows: Floats, parameters: Doubles) -> Ints:
        """Learn rows in order, and return the index of the code that learned each."""
        winners = np.empty(len(rows), np.int64)
        start = 0
        while start < len(rows):
            self.ensure_capacity()
            learned_count, self.code_count = kernels.fit_rows(
                rows[start:], self.field, self.code_count, parameters, winners[start:]
            )
            start += learned_count
        return winners
