"""A frame of a game as vector shapes, which a window, a GIF and a web page can each render."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

PLAYER_COLORS = ("#4db2ff", "#ff8a4d")
BACKGROUND_COLOR = "#171c24"
WALL_COLOR = "#3a4556"
FOREGROUND_COLOR = "#e8ecf2"
HIGHLIGHT_COLOR = "#ffe066"

_IMAGE_SIZE = 640, 420
_CAPTION_HEIGHT = 30


class Shape(NamedTuple):
    """Coordinates are the corners of a bounding box, or a line's endpoints, in scene units."""

    kind: Literal["rectangle", "ellipse", "line"]
    color: str
    left: float
    top: float
    right: float
    bottom: float


class Scene(NamedTuple):
    width: float
    height: float
    static_shapes: Sequence[Shape]  # Constant throughout a match.
    shapes: Sequence[Shape]
    caption: str
    elapsed_seconds: float  # Game time since the start of the match.


def create_circle(color: str, x: float, y: float, radius: float) -> Shape:
    return Shape("ellipse", color, x - radius, y - radius, x + radius, y + radius)


def render_scene(scene: Scene) -> NDArray[np.uint8]:
    """Return an RGB image of shape (height, width, 3)."""
    from PIL import Image, ImageDraw

    image = Image.new("RGB", _IMAGE_SIZE, BACKGROUND_COLOR)
    canvas: Any = ImageDraw.Draw(image)
    scale = min(image.width / scene.width, (image.height - _CAPTION_HEIGHT) / scene.height)
    origin = [(image.width - scale * scene.width) / 2, _CAPTION_HEIGHT] * 2
    for kind, color, *coordinates in (*scene.static_shapes, *scene.shapes):
        pixel_coordinates = (scale * np.array(coordinates) + origin).tolist()
        getattr(canvas, kind)(pixel_coordinates, fill=color, width=3)
    canvas.text((image.width / 2, 6), scene.caption, FOREGROUND_COLOR, anchor="ma", font_size=16)
    return np.array(image)


class SceneRenderMixin:
    """Implements `render` for a Gymnasium environment that implements `scene`."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012
    render_mode: str | None

    def get_scene(self) -> Scene:
        raise NotImplementedError

    def render(self) -> Any:
        return render_scene(self.get_scene()) if self.render_mode else None
