"""Records rendered frames as a GIF."""

import io
from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from tiercel.games.registry import Env

MAX_FRAMES = 1500

_DEFAULT_FRAME_RATE = 10


def get_frame_rate(env: Env) -> float:
    """Return the frames per second at which env is meant to be shown."""
    return float(env.metadata.get("render_fps") or _DEFAULT_FRAME_RATE)


def render_frame(env: Env) -> Any:
    """Return the RGB image of an environment whose render_mode is "rgb_array"."""
    try:
        pixels = env.render()
    except (gymnasium.error.Error, NotImplementedError) as error:
        raise ValueError(f"This environment cannot be rendered. {error}") from None
    if not (isinstance(pixels, np.ndarray) and pixels.shape[2:] == (3,)):
        raise ValueError("The environment's render() must return an array (height, width, 3).")
    return pixels


class VideoRecorder:
    """Keeps the first MAX_FRAMES frames."""

    def __init__(self) -> None:
        self._frames: list[Image.Image] = []

    def add_frame(self, pixels: Any) -> None:
        if len(self._frames) < MAX_FRAMES:
            self._frames.append(Image.fromarray(pixels).quantize(64, Image.Quantize.FASTOCTREE))

    def capture_frame(self, env: Env) -> None:
        if len(self._frames) < MAX_FRAMES:
            self.add_frame(render_frame(env))

    def encode_gif(self, frames_per_second: float) -> bytes:
        content, (first, *others) = io.BytesIO(), self._frames
        duration = max(1000 / frames_per_second, 20)  # Browsers slow down shorter frames.
        first.save(content, "GIF", save_all=True, append_images=others, duration=duration, loop=0)
        return content.getvalue()
