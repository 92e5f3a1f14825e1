"""Action masks in the forms of Gymnasium, PettingZoo, sb3-contrib and RLlib."""

import itertools
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from tiercel.array_types import Bools, Ints
from tiercel.encoding.containers import convert_to_mapping
from tiercel.encoding.named_spaces import NamedBox, NamedDiscrete
from tiercel.encoding.spaces import Leaf, Space, join_value, split_value
from tiercel.encoding.vectors import VectorEncoder
from tiercel.text import find_name

MASK_KEY = "action_mask"

_MAX_CACHED_MASKS = 1024


@dataclass(frozen=True)
class MaskIntersection:
    """Masks from several sources, which all apply."""

    masks: tuple[Any, ...]


class MaskEncoder:
    """Encodes the masks of one action space as one Boolean for each action index."""

    def __init__(self, actions: VectorEncoder, offsets: Ints) -> None:
        self._actions, self._offsets = actions, offsets
        self.full_mask = np.ones(offsets[-1], bool)
        self._is_single_branch = isinstance(actions.space, spaces.Discrete)
        self._cache: dict[bytes, Bools] = {}
        leaf_ends = np.cumsum([leaf.size for leaf in actions.leaves])[:-1]
        self._leaf_sizes = [sizes.tolist() for sizes in np.split(np.diff(offsets), leaf_ends)]
        is_maskable = [_is_maskable(leaf) for leaf in actions.leaves]
        self._maskable_flags = np.repeat(is_maskable, list(map(sum, self._leaf_sizes)))
        # Dict keys have no reliable order, so several maskable entries need a dict of masks.
        self._accepts_flat = isinstance(actions.space, spaces.Tuple) or (
            isinstance(actions.space, spaces.Dict) and sum(is_maskable) == 1
        )

    def encode(self, mask: Any, allow_empty: bool = False) -> Bools:
        """Return a mask that the caller must not modify. None allows every action.

        Args:
            allow_empty: Whether a branch that allows no action is unrestricted, and not an error.
        """
        if mask is None:
            return self.full_mask
        # Environments repeat a few masks, so each is validated once.
        is_cacheable = self._is_single_branch and type(mask) is np.ndarray and mask.itemsize == 1
        if is_cacheable and (cached := self._cache.get(mask.tobytes())) is not None:
            return cached
        flags = self._convert(mask)
        has_action = np.logical_or.reduceat(flags, self._offsets[:-1])
        if not has_action.all():
            if allow_empty:
                return self.replace_empty_branches(flags, self.full_mask)
            name = self._actions.columns[has_action.argmin()].name
            raise ValueError(f"The mask allows no value of {name}. True means allowed.")
        if is_cacheable and len(self._cache) < _MAX_CACHED_MASKS:
            self._cache[mask.tobytes()] = flags
        return flags

    def encode_batch(self, masks: Any, row_count: int, allow_empty: Any = None) -> Bools:
        """Return a new (row_count, mask size) array. allow_empty has one flag for each row."""
        shape = row_count, self.full_mask.size
        if masks is None:
            return np.ones(shape, bool)
        is_table = isinstance(masks, np.ndarray) and masks.shape == shape
        if is_table and row_count and self._maskable_flags.all():
            flags: Bools = masks.astype(bool, order="C")
            has_action = np.logical_or.reduceat(flags, self._offsets[:-1], axis=1)
            if has_action.all() and (flags == masks).all():
                return flags
        allow_empty = [False] * row_count if allow_empty is None else allow_empty
        rows = list(
            map(self.encode, self._split_batch(masks, row_count), allow_empty, strict=False)
        )
        return np.array(rows, bool).reshape(-1, self.full_mask.size)

    def replace_empty_branches(self, masks: Bools, defaults: Bools) -> Bools:
        """Return masks, with the flags of defaults in each branch that allows no action."""
        has_action = np.logical_or.reduceat(masks, self._offsets[:-1], axis=-1)
        return np.where(np.repeat(has_action, np.diff(self._offsets), axis=-1), masks, defaults)

    def find_mask_features(self, features: VectorEncoder) -> Ints | None:
        """Return, for each action index, the feature under "action_mask" that holds its flag.

        The index is -1 for an action that has no flag. The result is None if the observation has
        no such key, or if that entry is not a mask for this action space.
        """
        if not (isinstance(features.space, spaces.Dict) and MASK_KEY in features.space.spaces):
            return None
        parts: list[Any] = []
        indices = iter(range(features.width))
        for leaf in features.leaves:
            part = list(itertools.islice(indices, leaf.size))
            names = leaf.space.names if isinstance(leaf.space, NamedBox) else None
            parts.append(OrderedDict(zip(names, part, strict=True)) if names else part)
        mask = join_value(features.space, iter(parts))[MASK_KEY]
        try:
            return self._flatten(mask, -1, accepts_flat=True).astype(np.int64)
        except ValueError:
            return None

    def _convert(self, mask: Any) -> Bools:
        if isinstance(mask, MaskIntersection):
            return np.all([self._convert(part) for part in mask.masks], axis=0)
        flags = self._flatten(mask, True, self._accepts_flat)
        if flags.dtype != bool and not ((flags == 0) | (flags == 1)).all():
            raise ValueError(f"The mask is {mask!r}; expected True or False for each action.")
        return flags.astype(bool)

    def _flatten(self, mask: Any, default: int, accepts_flat: bool) -> NDArray[Any]:
        """Return one value for each action index. default fills the branches that mask omits."""
        space, leaves = self._actions.space, self._actions.leaves
        fields = convert_to_mapping(mask)
        if fields is None and accepts_flat and _is_flat(mask, self._maskable_flags.sum()):
            values = np.full(self.full_mask.size, default, np.asarray(mask).dtype)
            values[self._maskable_flags] = mask
            return values
        if isinstance(space, spaces.Dict) and fields is not None:
            maskable = list(filter(_is_maskable, leaves))
            if len(maskable) == 1 and not fields.keys() <= space.keys():
                # The keys are the action names of the only maskable entry.
                parts = [mask if leaf is maskable[0] else None for leaf in leaves]
            else:
                parts = split_value(space, dict.fromkeys(space.keys()) | dict(fields), "mask")
        else:
            parts = split_value(space, mask, "mask")
        return np.concatenate(
            [
                np.full(sum(sizes), default) if part is None else _flatten_leaf(leaf, sizes, part)
                for leaf, sizes, part in zip(leaves, self._leaf_sizes, parts, strict=True)
            ]
        )

    def _split_batch(self, masks: Any, row_count: int) -> list[Any]:
        """Return one mask for each row, from a sequence of masks or from batched parts."""
        if masks is None:
            return [None] * row_count
        if (fields := convert_to_mapping(masks)) is not None:
            columns = {key: self._split_batch(part, row_count) for key, part in fields.items()}
            return [{key: rows[row] for key, rows in columns.items()} for row in range(row_count)]
        if isinstance(self._actions.space, spaces.Tuple) and _is_tuple_of_tables(masks):
            return list(zip(*(self._split_batch(part, row_count) for part in masks), strict=True))
        if row_count == 1 and _is_flat(masks, self._maskable_flags.sum()):
            return [masks]
        if not hasattr(masks, "__len__") or len(masks) != row_count:
            raise ValueError(f"Expected {row_count} masks: one for each observation.")
        return list(np.asarray(masks) if hasattr(masks, "ndim") else masks)


def combine_masks(info: Mapping[str, Any], attribute_mask: Any = None) -> Any:
    """Return the mask that an info and the environment's `action_masks` give together."""
    mask = info.get(MASK_KEY)
    if mask is None or attribute_mask is None:
        return attribute_mask if mask is None else mask
    return MaskIntersection((mask, attribute_mask))


def remove_mask(container: Mapping[str, Any], agent_space: Space | None = None) -> Any:
    """Return an observation, or its Dict space, without the entry "action_mask".

    A single remaining entry, such as PettingZoo's "observation", is unwrapped unless agent_space
    has its key.
    """
    entries = {key: part for key, part in container.items() if key != MASK_KEY}
    if len(entries) == 1 and not entries.keys() <= get_top_level_names(agent_space):
        return next(iter(entries.values()))
    return spaces.Dict(list(entries.items())) if isinstance(container, spaces.Dict) else entries


def get_top_level_names(space: Space | None) -> set[str]:
    if isinstance(space, NamedBox):
        return set(space.names)
    return set(space.keys()) if isinstance(space, spaces.Dict) else set()


def _is_maskable(leaf: Leaf) -> bool:
    return not isinstance(leaf.space, spaces.Box)


def _is_flat(mask: Any, size: int) -> bool:
    is_sequence = isinstance(mask, list | tuple) or getattr(mask, "ndim", 0) == 1
    return (
        is_sequence
        and len(mask) == size
        and all(getattr(flag, "ndim", None) == 0 or np.isscalar(flag) for flag in mask)
    )


def _is_tuple_of_tables(masks: Any) -> bool:
    parts = [part for part in masks if part is not None] if isinstance(masks, tuple) else []
    return bool(parts) and all(getattr(part, "ndim", 0) == 2 for part in parts)


def _flatten_leaf(leaf: Leaf, sizes: list[int], mask: Any) -> NDArray[Any]:
    """Accept a flat mask, one sequence for each branch, or a value for each action name."""
    if not _is_maskable(leaf):
        raise ValueError(f"{leaf.name} is continuous and cannot be masked. Give None for it.")
    if (fields := convert_to_mapping(mask)) and isinstance(leaf.space, NamedDiscrete):
        names = leaf.space.names
        by_index = {find_name(str(key), names, "action"): flag for key, flag in fields.items()}
        mask = [np.asarray(by_index[index]).item() for index in sorted(by_index)]
    elif fields and type(mask) is not dict:
        mask = list(fields.values())  # The action has no names, so the order decides.
    is_by_branch = isinstance(mask, tuple | list) and len(mask) > 0 and np.ndim(mask[0]) == 1
    values = np.concatenate(mask) if is_by_branch else np.asarray(mask).ravel()
    if values.size != sum(sizes) or (is_by_branch and [len(part) for part in mask] != sizes):
        raise ValueError(
            f"The mask of {leaf.name} has {values.size} flags; expected one flag for each action "
            f"of branches with sizes {sizes}. Check the mask argument, info[{MASK_KEY!r}] and "
            "env.action_masks."
        )
    return values
