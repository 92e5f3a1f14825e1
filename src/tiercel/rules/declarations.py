"""Parses and formats the lines of rule text that declare the observation and action spaces."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from tiercel.encoding.named_spaces import NamedBox, NamedDiscrete
from tiercel.encoding.naming import format_name, format_number
from tiercel.encoding.spaces import (
    Column,
    Space,
    deserialize_space,
    iterate_leaves,
    serialize_space,
)
from tiercel.encoding.vectors import MAX_COLUMNS
from tiercel.rules.tokenizer import TokenStream

INFERRED_LABELS_COMMENT = "# These labels are from a log, so their order need not be the game's."
DECLARATION_KEYWORDS = ("GAME", "SENSE", "SENSES", "ACTIONS", "ACTION")


def format_declarations(observation_space: Space, action_space: Space) -> list[str]:
    """Return declaration lines: in keywords if they describe a space exactly, otherwise in JSON."""
    return [*_format_observation_space(observation_space), *_format_action_space(action_space)]


def get_declaration_key(line: str) -> str:
    """Return what a declaration line declares, such as "SENSE health"."""
    tokens = TokenStream(line)
    keyword = tokens.expect_token(*DECLARATION_KEYWORDS)
    return f"{keyword} {tokens.read_name()}" if keyword in ("SENSE", "ACTION") else keyword


class Declarations:
    """Accumulates the declarations of a rule text.

    Attributes:
        env_id: The environment id of the GAME line, or None.
    """

    def __init__(self) -> None:
        self.env_id: str | None = None
        self._action_space: Space | None = None  # From an ACTIONS line.
        self._action_parts: dict[str, Space] = {}  # From ACTION lines.
        self._observation_space: Space | None = None  # From a SENSES line.
        self._feature_ranges: dict[str, tuple[float, float]] = {}  # From SENSE lines.
        self._flags: list[str] = []
        self._optional: list[str] = []
        self._labels: dict[str, list[str]] = {}

    @property
    def observation_space(self) -> Space | None:
        """The declared observation space, or None."""
        if not self._feature_ranges:
            return self._observation_space
        low, high = np.array(list(self._feature_ranges.values())).T
        kinds = self._flags, self._labels, self._optional
        return NamedBox(list(self._feature_ranges), low, high, *kinds)

    @property
    def action_space(self) -> Space | None:
        """The declared action space, or None."""
        return Dict(list(self._action_parts.items())) if self._action_parts else self._action_space

    def parse_line(self, line: str) -> None:
        tokens = TokenStream(line)
        keyword = tokens.expect_token(*DECLARATION_KEYWORDS)
        if self._has_conflict(keyword):
            raise ValueError(f"{keyword} conflicts with an earlier line. Delete one of them.")
        if keyword == "GAME":
            self.env_id = line.strip()[len(keyword) :].partition("#")[0].strip().strip('"')
        elif keyword == "SENSE":
            self._parse_feature(tokens)
        elif keyword == "SENSES" and tokens.peek_token() == "{":
            self._observation_space = _parse_json_space(keyword, tokens)
        elif keyword == "SENSES":
            self._observation_space = _create_unbounded_box(_parse_count(keyword, tokens))
            tokens.expect_end()
        elif keyword == "ACTIONS":
            self._action_space = _parse_action_type(keyword, tokens)
        elif (name := tokens.read_name()) in self._action_parts:
            raise ValueError(f"{name} is declared twice. Delete one line.")
        elif len(self._action_parts) == MAX_COLUMNS:
            raise ValueError(f"The limit is {MAX_COLUMNS} actions, and {name} exceeds it.")
        else:
            self._action_parts[name] = _parse_action_type(keyword, tokens)

    def _has_conflict(self, keyword: str) -> bool:
        if keyword == "GAME":
            return self.env_id is not None
        if keyword == "ACTIONS" and self._action_parts:
            return True
        if keyword in ("ACTIONS", "ACTION"):
            return self._action_space is not None
        if keyword == "SENSES" and self._feature_ranges:
            return True
        return self._observation_space is not None

    def _parse_feature(self, tokens: TokenStream) -> None:
        name, low, high = tokens.read_name(), -np.inf, np.inf
        if name in self._feature_ranges:
            raise ValueError(f"{name} is declared twice. Delete one line.")
        if len(self._feature_ranges) == MAX_COLUMNS:
            raise ValueError(f"The limit is {MAX_COLUMNS} features, and {name} exceeds it.")
        keyword = tokens.expect_token("NUMBER", "FLAG", "FROM", "ONE")
        if keyword == "FLAG":
            self._flags.append(name)
        elif keyword == "ONE":
            self._labels[name] = list(NamedDiscrete(_parse_labels(tokens)).names)
        elif keyword == "FROM":
            low = tokens.read_number()
            tokens.expect_token("TO")
            high = tokens.read_number()
            if not (low <= high and low < 1e38 and high > -1e38):
                raise ValueError(
                    f"{name} has low {low:g} and high {high:g}; expected low <= high, "
                    "low < 1e38 and high > -1e38."
                )
        if tokens.accept_token("OPTIONAL"):
            self._optional.append(name)
        tokens.expect_end()
        self._feature_ranges[name] = low, high


def _format_observation_space(space: Space) -> list[str]:
    if isinstance(space, NamedBox):
        features = next(iterate_leaves(space, "obs")).columns()
        return [
            f"SENSE {format_name(feature.name)} {_format_type(feature)}"
            + " OPTIONAL" * feature.is_optional
            for feature in features
        ]
    size, description = (space.shape or [0])[0], serialize_space(space)
    if description == serialize_space(_create_unbounded_box(size)):
        return [f"SENSES {size}"]
    return [f"SENSES {json.dumps(description)}"]


def _format_action_space(space: Space) -> list[str]:
    if isinstance(space, Dict) and all(isinstance(key, str) for key in space.spaces):
        return [
            f"ACTION {format_name(key)} {_format_action_type(part)}" for key, part in space.items()
        ]
    return [f"ACTIONS {_format_action_type(space)}"]


def _format_action_type(space: Space) -> str:
    """Return the keywords for space if they parse to an equal one, and otherwise its JSON."""
    text, description = "", serialize_space(space)
    if isinstance(space, NamedDiscrete):
        text = _format_labels(space.names)
    elif isinstance(space, Discrete):
        text = str(space.n)
    elif isinstance(space, MultiDiscrete):
        text = ", ".join(map(str, space.nvec.flat))
    elif isinstance(space, Box) and space.dtype == np.float32:
        entries = map(format_name, space.names) if isinstance(space, NamedBox) else space.shape
        bounds = f"FROM {_format_bounds(space.low)} TO {_format_bounds(space.high)}"
        text = f"{', '.join(map(str, entries))} {bounds}".lstrip()
    with suppress(ValueError):
        if serialize_space(_parse_action_type("ACTIONS", TokenStream(text))) == description:
            return text
    return json.dumps(description)


def _format_bounds(bounds: Any) -> str:
    texts = list(map(format_number, bounds.flat))
    return ", ".join(texts[:1] if len(set(texts)) == 1 else texts)


def _parse_action_type(keyword: str, tokens: TokenStream) -> Space:
    space: Space
    if tokens.peek_token() == "{":
        return _parse_json_space(keyword, tokens)
    if tokens.peek_token() == "ONE" or tokens.peek_token(1) not in ("", ",", "FROM"):
        if tokens.expect_token("ONE", "FROM") == "ONE":
            space = NamedDiscrete(_parse_labels(tokens))
        else:
            space = Box(*_parse_action_bounds(tokens, ()))
    elif not tokens.is_at_number():
        names = tokens.read_names()
        if tokens.peek_token() != "FROM":
            raise ValueError("Write ONE OF before labels, or FROM a TO b after continuous actions.")
        tokens.expect_token("FROM")
        space = NamedBox(names, *_parse_action_bounds(tokens, (len(names),)))
    else:
        counts = [_parse_count(keyword, tokens)]
        while tokens.accept_token(","):
            counts.append(_parse_count(keyword, tokens))
        if len(counts) == 1 and tokens.accept_token("FROM"):
            space = Box(*_parse_action_bounds(tokens, (counts[0],)))
        else:
            space = Discrete(counts[0]) if len(counts) == 1 else MultiDiscrete(counts)
    tokens.expect_end()
    return space


def _parse_action_bounds(tokens: TokenStream, shape: tuple[int, ...]) -> tuple[Any, Any]:
    """Parse `lows TO highs`. Each has one number, or one for each entry."""

    def parse_numbers() -> Any:
        numbers = [tokens.read_number()]
        while tokens.accept_token(","):
            numbers.append(tokens.read_number())
        if len(numbers) not in (1, *shape):
            raise ValueError(f"There are {len(numbers)} bounds; expected 1, or one for each entry.")
        if not all(abs(number) < 1e30 for number in numbers):
            raise ValueError("A continuous action needs bounds of a magnitude below 1e30.")
        return np.resize(np.array(numbers, np.float32), shape)

    low = parse_numbers()
    tokens.expect_token("TO")
    high = parse_numbers()
    if (low > high).any():
        raise ValueError(f"An action has low {low} and high {high}; expected low <= high.")
    return low, high


def _format_type(feature: Column) -> str:
    if feature.is_discrete:
        return _format_labels(feature.labels) if feature.labels else "FLAG"
    if (feature.low, feature.high) == (-np.inf, np.inf):
        return "NUMBER"
    return f"FROM {format_number(feature.low)} TO {format_number(feature.high)}"


def _format_labels(labels: tuple[str, ...]) -> str:
    return f"ONE OF {', '.join(map(format_name, labels))}"


def _parse_labels(tokens: TokenStream) -> list[str]:
    tokens.expect_token("OF")
    return tokens.read_names()


def _parse_count(keyword: str, tokens: TokenStream) -> int:
    count = tokens.read_number()
    if count not in range(1, MAX_COLUMNS + 1):
        raise ValueError(f"{keyword} is {count:g}; expected an integer from 1 to {MAX_COLUMNS}.")
    return int(count)


def _parse_json_space(keyword: str, tokens: TokenStream) -> Space:
    try:
        return deserialize_space(json.loads(tokens.read_remainder()))
    except ValueError, LookupError, TypeError, AssertionError, OverflowError, RecursionError:
        raise ValueError(
            f"The JSON after {keyword} is not a valid space. Copy it from `tiercel rules`."
        ) from None


def _create_unbounded_box(size: int) -> Box[Any]:
    return Box(-np.inf, np.inf, (size,))
