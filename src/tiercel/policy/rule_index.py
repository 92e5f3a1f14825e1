"""An exact bitmap index that finds the first matching rule without scanning most rules.

Each feature's range is divided into buckets, and each bucket has one bit for each rule that
overlaps it. A block of rules is scanned only if some rule in it overlaps all the state's buckets.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiercel.array_types import Floats, Ints
from tiercel.art.kernels import compute_bound_violations
from tiercel.jit import jitable

_BLOCK_SIZE = 64  # The number of rules whose bits share one uint64.
_EDGE_COUNT = 16  # Bucket edges for each feature.
_CHUNK_SIZE = 64  # The number of blocks whose bitmaps are intersected together.
_MIN_INDEXED_BLOCKS = 3  # Fewer blocks are scanned without bitmaps.

Bitmaps = NDArray[np.uint64]


class RuleIndex(NamedTuple):
    input_indices: Ints  # The elements of concatenate([state, -state]) that some rule bounds.
    lower_bounds: Floats  # (block_count, input_count, _BLOCK_SIZE): bounds on those elements
    indexed_features: Ints  # The features that have buckets.
    bucket_edges: Floats  # (indexed_feature_count, _EDGE_COUNT)
    bitmaps: Bitmaps  # (indexed_feature_count, _EDGE_COUNT + 1, block_count)


def build_index(lower: Floats, upper: Floats) -> RuleIndex:
    """Index the rules with bounds lower and upper, of shape (rule_count, feature_count)."""
    has_lower, has_upper = np.isfinite(lower).any(axis=0), np.isfinite(upper).any(axis=0)
    input_indices = np.flatnonzero(np.concatenate([has_lower, has_upper]))
    block_count = math.ceil(len(lower) / _BLOCK_SIZE)
    padded = np.full((block_count * _BLOCK_SIZE, input_indices.size), np.inf, np.float32)
    padded[: len(lower)] = np.hstack([lower, -upper])[:, input_indices]
    blocks = padded.reshape(block_count, _BLOCK_SIZE, input_indices.size)
    lower_bounds = blocks.transpose(0, 2, 1).copy()

    features = np.flatnonzero(has_lower | has_upper)
    if block_count < _MIN_INDEXED_BLOCKS:
        features = features[:0]
    edges = np.empty((features.size, _EDGE_COUNT), np.float32)
    bitmaps = np.zeros((features.size, _EDGE_COUNT + 1, block_count * _BLOCK_SIZE // 8), np.uint8)
    quantiles = (np.arange(_EDGE_COUNT) + 0.5) / _EDGE_COUNT
    buckets = np.arange(_EDGE_COUNT + 1)[:, None]
    for row, feature in enumerate(features):
        thresholds = np.concatenate([lower[:, feature], np.nextafter(upper[:, feature], np.inf)])
        is_finite = np.isfinite(thresholds)
        thresholds = np.unique(thresholds[is_finite] if is_finite.any() else thresholds)
        edges[row] = thresholds[(quantiles * thresholds.size).astype(int)]
        first_buckets = edges[row].searchsorted(lower[:, feature], "right")
        last_buckets = edges[row].searchsorted(upper[:, feature], "right")
        bits = np.packbits((first_buckets <= buckets) & (buckets <= last_buckets), axis=1)
        bitmaps[row, :, : bits.shape[1]] = bits
    return RuleIndex(input_indices, lower_bounds, features, edges, bitmaps.view(np.uint64))


def create_scratch(index: RuleIndex) -> tuple[Floats, Bitmaps]:
    """Return float_scratch and integer_scratch.

    float_scratch holds a state's inputs, then the bound violations of one block. integer_scratch
    holds its bucket indices, then the candidate bitmaps of one chunk.
    """
    float_scratch = np.zeros(index.input_indices.size + _BLOCK_SIZE, np.float32)
    return float_scratch, np.zeros(index.indexed_features.size + _CHUNK_SIZE, np.uint64)


@jitable
def prepare_query(
    index: RuleIndex, state: Floats, float_scratch: Floats, integer_scratch: Bitmaps
) -> None:
    """Write the inputs and the bucket indices of state into the scratch arrays."""
    for row, source in enumerate(index.input_indices):
        float_scratch[row] = state[source] if source < state.size else -state[source - state.size]
    for row, feature in enumerate(index.indexed_features):
        bucket, value = 0, state[feature]
        for edge in range(_EDGE_COUNT):
            if index.bucket_edges[row, edge] <= value:
                bucket += 1
        integer_scratch[row] = bucket


@jitable
def find_first_match(
    index: RuleIndex, float_scratch: Floats, integer_scratch: Bitmaps, first: int, last: int
) -> int:
    """Return the first rule from first to last that matches the state of `prepare_query`.

    Rule last must be unconditional.
    """
    input_count = index.input_indices.size
    inputs, violations = float_scratch[:input_count], float_scratch[input_count:]
    block_count = last // _BLOCK_SIZE + 1
    for start in range(first // _BLOCK_SIZE, block_count, _CHUNK_SIZE):
        chunk_size = min(_CHUNK_SIZE, block_count - start)
        candidates = integer_scratch[index.indexed_features.size :][:chunk_size]
        if not _intersect_bitmaps(index, integer_scratch, start, candidates):
            continue
        for block in range(start, start + candidates.size):
            if candidates[block - start]:
                compute_bound_violations(
                    inputs, index.lower_bounds[block], 0, input_count, _BLOCK_SIZE, violations
                )
                for offset in range(max(first - block * _BLOCK_SIZE, 0), _BLOCK_SIZE):
                    if violations[offset] == 0:
                        return block * _BLOCK_SIZE + offset
    return last


@jitable
def _intersect_bitmaps(index: RuleIndex, buckets: Bitmaps, start: int, out: Bitmaps) -> bool:
    """Fill out with the AND of the buckets' bitmaps from block start. Return whether any is set."""
    for block in range(out.size):
        out[block] = ~np.uint64(0)
    for row in range(index.indexed_features.size):
        bitmaps, remaining_bits = index.bitmaps[row, buckets[row]][start:], np.uint64(0)
        for block in range(out.size):
            out[block] &= bitmaps[block]
            remaining_bits |= out[block]
        if not remaining_bits:
            return False
    return True
