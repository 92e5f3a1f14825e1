"""The window: the game and the features on the left, the NPC's decision and rules on the right."""

import math
import os
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from tiercel.extras import import_extra
from tiercel.games.scenes import (
    BACKGROUND_COLOR,
    FOREGROUND_COLOR,
    HIGHLIGHT_COLOR,
    PLAYER_COLORS,
    WALL_COLOR,
)
from tiercel.play.controls import QUIT, SCROLL_DOWN, SCROLL_UP

# Each area is left, top, width and height.
_SIZE = 1280, 700
_GAME_AREA = 0, 0, 640, 420
_FEATURE_AREA = 10, 430, 630, 198
_LEGEND_AREA = 10, 640, 1260, 56
_STATUS_AREA = 660, 10, 610, 20
_ACTION_AREA = 660, 34, 610, 28
_EXPLANATION_AREA = 660, 64, 610, 36
_RULE_AREA = 656, 104, 618, 402
_RULE_RANGE_AREA = 660, 510, 610, 18
_CHART_TITLE_AREA = 660, 536, 610, 18
_CHART_AREA = 660, 556, 610, 72
_LINE_HEIGHT, _RULE_PADDING, _NUMBER_WIDTH = 18, 3, 34
_MAX_FEATURE_COLUMNS = 3
_DIM_COLOR = "#9aa5b5"


class Panel(NamedTuple):
    """firing_rules are indices in rules. features has the name and value of each."""

    status: str
    action: str
    explanation: str
    feedback: str
    rules: Sequence[str]
    firing_rules: Collection[int]
    features: Sequence[tuple[str, str]]
    curve: Sequence[float]
    legend: str


class Window:
    def __init__(self) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        self._pygame = pygame = import_extra("pygame", "play")
        try:
            pygame.display.init()
            self._screen = pygame.display.set_mode(_SIZE)
        except pygame.error as error:
            raise ValueError(f"No window can be opened ({error}). Run it on a desktop.") from None
        pygame.display.set_caption("Tiercel")
        pygame.font.init()
        self._font, self._large_font = (pygame.font.Font(None, size) for size in (21, 32))
        self.held_keys: list[str] = []  # The keys that are down, the latest last.
        self._page = 0  # Of the lists that do not fit, relative to their firing rule or start.

    def poll_keys(self) -> list[str]:
        """Return the keys that went down since the last call."""
        pygame, keys = self._pygame, []
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                keys.append(QUIT)
            elif event.type in (pygame.KEYDOWN, pygame.KEYUP):
                key = pygame.key.name(event.key)
                down = [key] if event.type == pygame.KEYDOWN else []
                self.held_keys = [other for other in self.held_keys if other != key] + down
                keys += down
        self._page += keys.count(SCROLL_DOWN) - keys.count(SCROLL_UP)
        return keys

    def draw(self, pixels: Any, panel: Panel) -> None:
        """pixels is the game's RGB image, (height, width, 3)."""
        self._screen.fill(BACKGROUND_COLOR)
        image = self._pygame.surfarray.make_surface(pixels.swapaxes(0, 1))
        fitted = image.get_rect().fit(_GAME_AREA)
        self._screen.blit(
            self._pygame.transform.smoothscale(image.convert(32), fitted.size), fitted
        )
        self._draw_text(panel.status, _DIM_COLOR, _STATUS_AREA)
        self._draw_text(panel.action, PLAYER_COLORS[0], _ACTION_AREA, self._large_font)
        notes = filter(None, (panel.explanation, panel.feedback))
        self._draw_text("\n".join(notes), HIGHLIGHT_COLOR, _EXPLANATION_AREA)
        self._draw_rules(panel.rules, panel.firing_rules)
        self._draw_features(panel.features)
        self._draw_text("The NPC's reward, over time", _DIM_COLOR, _CHART_TITLE_AREA)
        self._draw_chart(np.array(panel.curve))
        self._draw_text(panel.legend, _DIM_COLOR, _LEGEND_AREA)
        self._pygame.display.flip()

    def get_pixels(self) -> Any:
        return self._pygame.surfarray.array3d(self._screen).swapaxes(0, 1)

    def close(self) -> None:
        self._pygame.display.quit()

    def _draw_text(self, text: str, color: str, area: Sequence[int], font: Any = None) -> None:
        """Draw the part of text that fits in area, wrapped if that has several lines."""
        left, top, width, height = area
        wrap_width = width if height >= 2 * _LINE_HEIGHT else 0
        surface = (font or self._font).render(text.replace("\0", ""), True, color, None, wrap_width)
        self._screen.blit(surface, (left, top), (0, 0, width, height))

    def _draw_rules(self, rules: Sequence[str], firing_rules: Collection[int]) -> None:
        left, top, width, height = _RULE_AREA
        text_width, line_size = width - _NUMBER_WIDTH - _RULE_PADDING, self._font.get_linesize()
        pages, used_height = list[list[tuple[int, int]]](), math.inf
        for index, rule in enumerate(rules):
            # Wrapping at spaces leaves up to a fifth of each line empty.
            length = self._font.size(rule)[0] / text_width
            line_count = 1 if length <= 1 else math.ceil(length / 0.8)
            row_height = min(line_count * line_size + 2 * _RULE_PADDING, height)
            if (used_height := used_height + row_height) > height:
                pages.append([])
                used_height = row_height
            pages[-1].append((index, row_height))
        if not pages:
            return
        first_firing = min(firing_rules, default=0)
        home = next(number for number, page in enumerate(pages) if page[-1][0] >= first_firing)
        page = pages[(home + self._page) % len(pages)]
        for index, row_height in page:
            is_firing, text_top = index in firing_rules, top + _RULE_PADDING
            if is_firing:
                self._pygame.draw.rect(self._screen, WALL_COLOR, (left, top, width, row_height))
            number_area = left + _RULE_PADDING, text_top, _NUMBER_WIDTH, line_size
            self._draw_text(f"{index + 1}", _DIM_COLOR, number_area)
            color = HIGHLIGHT_COLOR if is_firing else FOREGROUND_COLOR
            self._draw_text(
                rules[index], color, (left + _NUMBER_WIDTH, text_top, text_width, row_height)
            )
            top += row_height
        if len(pages) > 1:
            text = f"Rules {page[0][0] + 1} to {page[-1][0] + 1} of {len(rules)}"
            self._draw_text(
                f"{text}. Page Up and Page Down show more.", _DIM_COLOR, _RULE_RANGE_AREA
            )

    def _draw_features(self, features: Sequence[tuple[str, str]]) -> None:
        left, top, width, height = _FEATURE_AREA
        row_count = height // _LINE_HEIGHT
        column_count = min(max(math.ceil(len(features) / row_count), 2), _MAX_FEATURE_COLUMNS)
        page_size, column_width = row_count * column_count, width // column_count
        first = self._page % max(math.ceil(len(features) / page_size), 1) * page_size
        for index, (name, value) in enumerate(features[first : first + page_size]):
            column, row = divmod(index, row_count)
            x, y = left + column * column_width, top + row * _LINE_HEIGHT
            value_width = min(self._font.size(value)[0], column_width // 2)
            name_width = column_width - value_width - 16
            self._draw_text(name, _DIM_COLOR, (x, y, name_width - 4, _LINE_HEIGHT))
            self._draw_text(value, FOREGROUND_COLOR, (x + name_width, y, value_width, _LINE_HEIGHT))

    def _draw_chart(self, values: Any) -> None:
        left, top, width, height = _CHART_AREA
        draw, middle = self._pygame.draw, top + height / 2
        draw.line(self._screen, WALL_COLOR, (left, middle), (left + width, middle))
        if len(values) > 1:
            x = left + np.linspace(0, width, len(values))
            y = middle - height / 2 * values / (np.abs(values).max() or 1)
            draw.lines(self._screen, PLAYER_COLORS[0], False, np.column_stack([x, y]).tolist(), 2)
