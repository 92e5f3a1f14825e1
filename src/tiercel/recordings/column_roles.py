"""Recognizes the columns of a game log that describe the log, and are no features."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.recordings.blocks import Cells
from tiercel.recordings.column_parser import Values, trim_cells

REWARD_KEY = "reward"
DONE_KEYS = ("done", "terminated", "truncated")

_ID_WORDS = {"id", "uid", "uuid", "guid"}
_NUMBER_WORDS = {"index", "idx", "number", "num", "no", "nr", "name"}
_EPISODE_WORDS = {"episode", "match", "session"}  # These need no id word.
_QUALIFIED_EPISODE_WORDS = {"game", "round", "run", "trial", "replay"}
_AGENT_WORDS = {"agent", "npc"}
_QUALIFIED_AGENT_WORDS = {"player", "bot", "unit", "entity", "actor"}
# The id of one of these is a kind of thing that recurs in later matches, and so is a feature.
_KIND_WORDS = {
    *("ability", "action", "anim", "animation", "buff", "character", "class", "item", "kind"),
    *("level", "map", "move", "role", "skill", "spell", "stance", "state", "tile", "type"),
    "weapon",
}
_CLOCK_WORDS = {
    *("clock", "date", "datetime", "elapsed", "frame", "frames", "now", "step", "t", "tick"),
    *("ticks", "time", "timestamp", "timestep", "ts"),
}
_CLOCK_QUALIFIERS = {
    *("count", "counter", "current", "epoch", "global", "ms", "ns", "physics", "real", "s", "sec"),
    *("seconds", "server", "sim", "stamp", "total", "unix", "us", "utc", "wall", "world"),
    *_ID_WORDS,
    *_NUMBER_WORDS,
    *_EPISODE_WORDS,
    "game",
}
_ROW_NUMBER_WORDS = {"column", "i", "line", "n", "row", "seq", "unnamed", *_NUMBER_WORDS}
_FLAG_PREFIXES = {"is", "has", "can"}

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_DATE_OR_TIME = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})($|\D)|^\d\d?:\d\d"
_SAMPLE_SIZE = 100
_MIN_COUNTER_ROWS, _MIN_UNNAMED_COUNTER_ROWS = 100, 2000
_MIN_UNIX_TIME = 1e9


def is_episode_name(name: str) -> bool:
    return _is_id_of(name, _EPISODE_WORDS, _QUALIFIED_EPISODE_WORDS)


def is_agent_name(name: str) -> bool:
    return _is_id_of(name, _AGENT_WORDS, _QUALIFIED_AGENT_WORDS)


def is_id_name(name: str) -> bool:
    return not _ID_WORDS.isdisjoint(_split_words(name)[-1:])


def is_instance_id_name(name: str) -> bool:
    """Return whether name is like `target_id`, and unlike `weapon_id`."""
    return is_id_name(name) and _KIND_WORDS.isdisjoint(_split_words(name)[-2:])


def is_clock_name(name: str) -> bool:
    """Return whether name is like `frame` or `game_time_ms`, and unlike `reload_time`."""
    words = set(_split_words(name))
    return bool(words & _CLOCK_WORDS) and words <= _CLOCK_WORDS | _CLOCK_QUALIFIERS


def is_flag_name(name: str) -> bool:
    """Return whether name is like `is_alive` or `enemy.hasShield`."""
    return not _FLAG_PREFIXES.isdisjoint(_split_words(name)[:-1])


def has_timestamps(cells: Cells) -> bool:
    """Return whether a column begins with dates or times of day."""
    if pa.types.is_temporal(cells.type):
        return True
    texts = trim_cells(cells[:_SAMPLE_SIZE])
    return bool(pc.all(pc.match_substring_regex(texts, _DATE_OR_TIME)).as_py())


def is_counter(name: str, values: Values) -> bool:
    """Return whether values number the rows, or are Unix times.

    A short table may list each value of a feature in order, so there the name must agree.
    """
    if values[0] >= _MIN_UNIX_TIME and values[-1] > values[0]:
        return bool((np.diff(values) >= 0).all())
    is_named = {word for word in _split_words(name) if not word.isdigit()} <= _ROW_NUMBER_WORDS
    min_rows = _MIN_COUNTER_ROWS if is_named else _MIN_UNNAMED_COUNTER_ROWS
    is_possible = len(values) >= min_rows and values[-1] - values[0] == len(values) - 1
    return bool(is_possible and (np.diff(values) == 1).all())


def _split_words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(name)]


def _is_id_of(name: str, nouns: set[str], qualified_nouns: set[str]) -> bool:
    match _split_words(name):
        case [noun]:
            return noun in nouns or noun in {f"{one}id" for one in nouns | qualified_nouns}
        case [noun, suffix]:
            return noun in nouns | qualified_nouns and suffix in _ID_WORDS | _NUMBER_WORDS
    return False
