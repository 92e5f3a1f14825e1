"""The public fusion ART network, which validates its inputs."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tiercel.array_types import Doubles, Floats, Ints
from tiercel.art import kernels
from tiercel.art.code_store import CodeStore
from tiercel.jit import kernel


class Falcon:
    """A fusion ART network over any number of channels (Feng and Tan 2016, section 5).

    Inputs lie in [0, 1] and are not transformed: complement-code them first where 0 is meaningful.
    alpha, beta, gamma and rho are each a scalar for all channels, or one value for each channel.

    Args:
        sizes: The input size of each channel. Match tracking raises the vigilance of the first.
        alpha: The choice parameter, above 0. Higher values favor specific codes over general ones.
        beta: The learning rate, from 0 to 1. Values below 1 make codes robust to noise.
        gamma: Each channel's weight in the choice function, from 0 to 1. Equal by default.
        rho: The vigilance, from 0 to 1. Higher values create more, narrower codes.

    Example:
        >>> net = Falcon([2, 2], rho=[0.8, 1])
        >>> net.fit([[0.9, 0.1], [0.8, 0.2], [0.1, 0.9]], [[1, 0], [1, 0], [0, 1]]).tolist()
        [0, 0, 1]
        >>> code = net.access([0.2, 0.8], None)
        >>> net.weights(1)[code].tolist()
        [0.0, 1.0]
    """

    def __init__(
        self,
        sizes: Sequence[int],
        *,
        alpha: ArrayLike = 0.1,
        beta: ArrayLike = 1.0,
        gamma: ArrayLike | None = None,
        rho: ArrayLike = 0.9,
    ) -> None:
        size_array = np.asarray(sizes)
        if size_array.ndim != 1 or size_array.dtype.kind not in "iu" or (size_array < 1).any():
            raise ValueError(f"sizes is {sizes!r}; expected a sequence of positive integers.")
        self.sizes: tuple[int, ...] = tuple(size_array.tolist())
        alphas = self._broadcast_parameter("alpha", alpha, max_value=np.inf)
        if not alphas.all():
            raise ValueError(f"alpha is {alpha!r}; expected values above 0, such as 0.1.")
        self._parameters = np.array(
            [
                self._broadcast_parameter("beta", beta),
                self._broadcast_parameter("gamma", 1 / len(sizes) if gamma is None else gamma),
                self._broadcast_parameter("rho", rho),
            ]
        )
        self._codes = CodeStore(self.sizes, alphas.tolist())

    def __len__(self) -> int:
        """Return the number of committed codes."""
        return self._codes.code_count

    def learn(self, *channels: ArrayLike) -> int:
        """Learn one vector for each channel, and return the index of the code that learned them."""
        rows = self._concatenate_channels(channels, ndim=1)
        return int(self._codes.fit_rows(rows, self._parameters)[0])

    def fit(self, *channels: ArrayLike) -> Ints:
        """Learn the rows of one matrix for each channel, in order, and return their codes."""
        return self._codes.fit_rows(self._concatenate_channels(channels, ndim=2), self._parameters)

    def access(self, *channels: ArrayLike | None) -> int | None:
        """Return the best code that meets vigilance, or None, without learning (direct access).

        Pass None for a channel that is to be read out. It is presented as all ones, at vigilance 0.
        """
        parameters, vectors = self._parameters.copy(), list(channels)
        for channel, size in enumerate(self.sizes[: len(channels)]):
            if channels[channel] is None:
                parameters[kernels.RHO, channel] = 0
                vectors[channel] = np.ones(size, np.float32)
        x = self._concatenate_channels(vectors, ndim=1)[0]
        code = kernels.access_code(x, self._codes.field, self._codes.code_count, parameters)
        return None if code == kernels.NO_CODE else code

    def weights(self, channel: int) -> Floats:
        """Return a copy of one channel's weights, of shape (code_count, sizes[channel])."""
        if channel not in range(len(self.sizes)):
            raise ValueError(f"channel is {channel!r}; expected 0 to {len(self.sizes) - 1}.")
        return self._codes.get_channel_weights(channel)

    def _broadcast_parameter(self, name: str, value: ArrayLike, max_value: float = 1.0) -> Doubles:
        """Validate a parameter and return one value for each channel."""
        values = np.asarray(value, np.float64)
        if values.shape not in ((), (len(self.sizes),)):
            raise ValueError(
                f"{name} has shape {values.shape}; expected a scalar or ({len(self.sizes)},)."
            )
        if not (np.isfinite(values) & (values >= 0) & (values <= max_value)).all():
            raise ValueError(f"{name} is {value!r}; expected values from 0 to {max_value:g}.")
        return np.full(len(self.sizes), values)

    def _concatenate_channels(self, channels: Sequence[ArrayLike | None], ndim: int) -> Floats:
        """Validate channels and return them as one array of shape (row_count, sum(sizes))."""
        if len(channels) != len(self.sizes):
            raise ValueError(f"Expected {len(self.sizes)} channels, but got {len(channels)}.")
        try:
            arrays = [np.asarray(channel, np.float32) for channel in channels]
        except TypeError as error:
            raise ValueError(f"channels must contain numbers: {error}") from None
        for index, (array, size) in enumerate(zip(arrays, self.sizes, strict=True)):
            if array.ndim != ndim or array.shape != (*arrays[0].shape[:-1], size):
                expected = f"({size},)"
                if ndim == 2:
                    expected = f"(row_count, {size}), with equal rows in all channels"
                raise ValueError(f"Channel {index} has shape {array.shape}; expected {expected}.")
        rows = np.ascontiguousarray(np.concatenate(arrays, axis=-1)).reshape(-1, sum(self.sizes))
        if (flat_index := _find_out_of_range_index(rows.ravel())) >= 0:
            row, column = divmod(flat_index, rows.shape[1])
            channel = np.searchsorted(np.cumsum(self.sizes), column, side="right")
            raise ValueError(
                f"Channel {channel} contains {rows[row, column]} in row {row}; expected 0 to 1."
            )
        return rows


@kernel
def _find_out_of_range_index(values: Floats) -> int:
    """Return the index of the first value that is NaN or outside [0, 1], or -1."""
    for index in range(values.size):
        if not 0 <= values[index] <= 1:
            return index
    return -1
