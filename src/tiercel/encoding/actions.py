"""Encodes actions as one number for each branch, and masks as one flag for each action index."""

from typing import Any

import numpy as np
from gymnasium import spaces

from tiercel.array_types import Bools, Doubles, Floats
from tiercel.encoding.masks import MaskEncoder
from tiercel.encoding.spaces import Space, join_value
from tiercel.encoding.vectors import VectorEncoder

MAX_ACTION_COUNT = 4096

# A continuous branch has this many evenly spaced action indices. An action may lie between two.
CONTINUOUS_LEVELS = 5

# The encoded actions among which a rule selects on a continuous branch.
CONTINUOUS_GRID = np.linspace(0, CONTINUOUS_LEVELS - 1, 41, dtype=np.float32)

_TOLERANCE = 0.4  # A tenth of a continuous branch's range.


class ActionEncoder:
    """Encodes one action space.

    Each number in an action is a branch that is selected separately, so no product is enumerated.
    An encoded action holds an action index, counted from 0, for each branch.

    Attributes:
        offsets: The start of each branch in a mask, followed by the size of a mask.
        continuous: For each branch, whether its encoded action may be fractional.
        is_rounded: For each branch, whether it is continuous and plays integers: an integer Box.
        full_mask: The mask that allows every action.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self.vectors = VectorEncoder(space, "action", "action")
        self.columns = self.vectors.columns
        for column in self.columns:
            if not np.isfinite([column.low, column.high]).all():
                raise ValueError(f"The action {column.name} is unbounded. Give its Box bounds.")
            if column.is_optional:
                raise ValueError(f"The action {column.name} is optional. Only features can be.")
        sizes = [
            column.value_count if column.is_discrete else CONTINUOUS_LEVELS
            for column in self.columns
        ]
        if sum(sizes) > MAX_ACTION_COUNT:
            raise ValueError(
                f"The action space has {sum(sizes)} actions; the limit is {MAX_ACTION_COUNT}. "
                "Split it into the branches of a MultiDiscrete."
            )
        self.offsets = np.cumsum([0, *sizes], dtype=np.int64)
        self.continuous = np.array([not column.is_discrete for column in self.columns])
        leaves = self.vectors.leaves
        is_integer = [np.dtype(leaf.space.dtype).kind != "f" for leaf in leaves]
        self.is_rounded = self.continuous & np.repeat(is_integer, [leaf.size for leaf in leaves])
        self._has_rounded_branch = bool(self.is_rounded.any())
        self.masks = MaskEncoder(self.vectors, self.offsets)
        self.full_mask = self.masks.full_mask
        self._low, self._high = np.array([(c.low, c.high) for c in self.columns], float).T
        self._max_index = np.array(sizes) - 1
        self._spacing = np.where(
            self._high > self._low, (self._high - self._low) / np.maximum(self._max_index, 1), 1
        )
        # Most environments have one Discrete, which needs no array arithmetic.
        self._discrete_start = int(space.start) if isinstance(space, spaces.Discrete) else None
        self._discrete_actions: list[Floats] = list(np.arange(sizes[0], dtype=np.float32)[:, None])

    def encode(self, action: Any) -> Floats:
        """Return an encoded action, which the caller must not modify."""
        if self._discrete_start is not None and isinstance(action, int | np.integer):
            index = int(action) - self._discrete_start
            if 0 <= index < len(self._discrete_actions):
                return self._discrete_actions[index]
        return self._encode_values(self.vectors.encode(action))

    def encode_batch(self, actions: Any) -> Floats:
        return self._encode_values(self.vectors.encode_batch(actions))

    def decode(self, encoded_action: Floats) -> Any:
        """Return an element of the action space."""
        if self._discrete_start is not None:
            return int(encoded_action.item()) + self._discrete_start
        parts = self._decode_leaves(encoded_action[None])
        return join_value(self.space, (part[0] if part.ndim > 1 else part.item() for part in parts))

    def decode_batch(self, encoded_actions: Floats) -> Any:
        """Return an array of actions, or a list of them for a Dict or Tuple."""
        if isinstance(self.space, spaces.Dict | spaces.Tuple):
            return [self.decode(encoded_action) for encoded_action in encoded_actions]
        return self._decode_leaves(encoded_actions)[0]

    def encode_mask(self, mask: Any) -> Bools:
        """Return a flat mask, which the caller must not modify. None allows every action."""
        return self.masks.encode(mask)

    def are_close(self, first: Floats, second: Floats) -> Bools:
        """Return, for each branch, whether two encoded actions count as the same."""
        is_close: Bools = np.abs(first - second) <= _TOLERANCE
        return is_close

    def check_encoded_actions(self, encoded_actions: Any) -> None:
        """Raise ValueError unless each value in a (row_count, branch_count) array is in range."""
        is_valid = (encoded_actions >= 0) & (encoded_actions <= self._max_index)
        if not is_valid.all():
            row, branch = np.argwhere(~is_valid)[0]
            raise ValueError(
                f"an encoded action is {encoded_actions[row, branch]}; "
                f"expected 0 to {self._max_index[branch]}"
            )

    def decode_value(self, branch: int, encoded_value: float) -> float:
        """Return one branch's action in the environment's units."""
        return float(self._low[branch] + encoded_value * self._spacing[branch])

    def decode_played_value(self, branch: int, encoded_value: float) -> float:
        """The form of `decode_value` that rounds the action of an integer Box, as `decode` does."""
        value = self.decode_value(branch, encoded_value)
        return float(round(value)) if self.is_rounded[branch] else value

    def decode_values(self, encoded_actions: Floats) -> Doubles:
        """Return the played actions, (row_count, branch_count), in the environment's units."""
        values: Doubles = np.minimum(self._low + encoded_actions * self._spacing, self._high)
        if self._has_rounded_branch:
            values = np.where(self.is_rounded, values.round(), values)
        return values

    def encode_value(self, branch: int, value: float) -> float:
        """Invert `decode_value`, clipping to the branch's bounds."""
        encoded_value = (value - self._low[branch]) / self._spacing[branch]
        return float(min(max(encoded_value, 0), self._max_index[branch]))

    def _encode_values(self, values: Floats) -> Floats:
        encoded: Floats = np.clip((values - self._low) / self._spacing, 0, self._max_index)
        return encoded.astype(np.float32)

    def _decode_leaves(self, encoded_actions: Floats) -> list[Any]:
        values = self.decode_values(encoded_actions)
        parts, start = [], 0
        for leaf in self.vectors.leaves:
            dtype = np.dtype(leaf.space.dtype)
            part = values[:, start : (start := start + leaf.size)]
            rounded = part if dtype.kind == "f" else part.round()
            parts.append(rounded.astype(dtype).reshape(len(encoded_actions), *leaf.shape))
        return parts
