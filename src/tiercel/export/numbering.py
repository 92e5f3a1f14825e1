"""Keeps the indices of features and the numbers of actions and labels from export to export.

A log's labels are numbered alphabetically, so a new label, or training in a game that has another
order, would change the numbers that the game's code uses. Each export records its spaces in one
line, and a later export can take its numbers from there.
"""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gymnasium import spaces

from tiercel.agent import Agent, load
from tiercel.encoding.alignment import Alignment, has_inferred_labels, mark_labels_inferred
from tiercel.encoding.named_spaces import NamedBox, NamedDiscrete
from tiercel.encoding.spaces import Column, Space, deserialize_space, serialize_space
from tiercel.encoding.vectors import VectorEncoder
from tiercel.text import normalize_name
from tiercel.training.roles import Role

_MARKER = "For the next export: "
_RECORD = re.compile(rb"^(?://|#|--) " + _MARKER.encode() + rb"(\{.*\})", re.MULTILINE)
_NEW_INDEX = math.inf


class Numbering(NamedTuple):
    """is_arbitrary is true if the numbers began in a log, and false if a game declared them."""

    role: Role
    is_arbitrary: bool


class _Match(NamedTuple):
    """A column of the agent, and the earlier export's, if it has that column."""

    column: Column
    old_index: float
    old_labels: tuple[str, ...]


def format_numbering(agent: Agent) -> str:
    """Return the text of the comment that `read_numbering` finds."""
    role, is_arbitrary = _get_numbering(agent)
    return _MARKER + json.dumps(
        {
            "observation_space": serialize_space(role.observation_space),
            "action_space": serialize_space(role.action_space),
            "is_arbitrary": is_arbitrary,
        }
    )


def read_numbering(path: Path) -> Numbering | None:
    """Return the numbering that an export records, or None if the file has no such record."""
    if not (match := _RECORD.search(path.read_bytes())):
        return None
    try:
        record = json.loads(match[1])
        old_spaces = (
            deserialize_space(record[key]) for key in ("observation_space", "action_space")
        )
        return Numbering(Role(path.name, *old_spaces), bool(record["is_arbitrary"]))
    except ValueError, LookupError, TypeError, AssertionError, OverflowError, RecursionError:
        raise ValueError(
            f'The line "{_MARKER}..." of {path} is damaged. Restore it, or delete it.'
        ) from None


def load_numbering(path: Path) -> Numbering:
    """Return the numbering of an export, or of an agent file."""
    if numbering := read_numbering(path):
        return numbering
    try:
        return _get_numbering(load(path))
    except ValueError:
        raise ValueError(
            f"{path} is neither an agent file nor an export of Tiercel 0.6 or later. For an older "
            "export, give the agent file that it was made from."
        ) from None


def apply_numbering(agent: Agent, numbering: Numbering) -> Agent:
    """Return a copy in the earlier order. New features, branches and labels come after the old.

    A label that the agent lacks is added, so that the later ones keep their numbers.
    """
    observation_space, action_space = (
        _arrange_space(encoder.space, iter(matches))[1]
        for encoder, matches in _match_columns(agent, numbering)
    )
    aligned = agent.align(Role(numbering.role.name, observation_space, action_space))
    mark_labels_inferred(aligned.features)  # So that the next export keeps the numbers again.
    mark_labels_inferred(aligned.actions.vectors)
    return aligned


def list_changes(agent: Agent, numbering: Numbering) -> list[str]:
    """Return a phrase for each index and label number of the agent's that was another."""
    changes = []
    for _, matches in _match_columns(agent, numbering):
        for index, (column, old_index, old_labels) in enumerate(matches):
            if old_index not in (index, _NEW_INDEX):
                changes.append(f"the index of {column.name}")
            old_numbers = {normalize_name(label): value for value, label in enumerate(old_labels)}
            for number, label in enumerate(column.labels):
                if (old_number := old_numbers.get(normalize_name(label), number)) != number:
                    changes.append(f"{label} from {old_number} to {number}")
    return changes


def _get_numbering(agent: Agent) -> Numbering:
    is_arbitrary = any(map(has_inferred_labels, (agent.features, agent.actions.vectors)))
    return Numbering(Role("", agent.observation_space, agent.action_space), is_arbitrary)


def _match_columns(
    agent: Agent, numbering: Numbering
) -> Iterator[tuple[VectorEncoder, list[_Match]]]:
    for encoder, old_space in (
        (agent.features, numbering.role.observation_space),
        (agent.actions.vectors, numbering.role.action_space),
    ):
        matches = [_Match(column, _NEW_INDEX, ()) for column in encoder.columns]
        try:
            alignment = Alignment(encoder, old_space)
        except ValueError:  # They differ in size, and have no names to match.
            yield encoder, matches
            continue
        for index, old_index in enumerate(alignment.target_indices):
            if old_index is not None:
                old_labels = alignment.target.columns[old_index].labels
                matches[index] = _Match(encoder.columns[index], old_index, old_labels)
        yield encoder, matches


def _arrange_space(space: Space, matches: Iterator[_Match]) -> tuple[float, Space]:
    """Return the lowest old index of its columns, and space in the earlier order."""
    if isinstance(space, spaces.Dict):
        parts = [(*_arrange_space(part, matches), key) for key, part in space.items()]
        parts.sort(key=lambda part: part[0])
        return parts[0][0], spaces.Dict([(key, part) for _, part, key in parts])
    if isinstance(space, spaces.Tuple):
        indices, subspaces = zip(*(_arrange_space(part, matches) for part in space), strict=True)
        return min(indices), spaces.Tuple(subspaces)
    own = [next(matches) for _ in range(math.prod(space.shape or ()))]
    if isinstance(space, NamedDiscrete):
        space = NamedDiscrete(_merge_labels(own[0]))
    elif isinstance(space, NamedBox):
        order = sorted(range(len(own)), key=lambda index: own[index].old_index)
        by_name = dict(zip(space.names, own, strict=True))
        labels = {name: _merge_labels(by_name[name]) for name in space.labels}
        names, bounds = (
            [space.names[index] for index in order],
            (space.low[order], space.high[order]),
        )
        space = NamedBox(names, *bounds, space.flags, labels, space.optional)
    return min(match.old_index for match in own), space


def _merge_labels(match: _Match) -> list[str]:
    """Return the old labels and then the new, unless none is shared, as for another kind of NPC."""
    labels = match.column.labels
    spellings = {normalize_name(label): label for label in labels}
    old_labels = [
        label if label in labels else spellings.get(normalize_name(label), label)
        for label in match.old_labels
    ]
    if set(labels).isdisjoint(old_labels):
        return list(labels)
    return list(dict.fromkeys([*old_labels, *labels]))
