"""The named constants of an export: its features, branches, actions and labels."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gymnasium import spaces

from tiercel.agent import Agent
from tiercel.encoding.named_spaces import NamedBox
from tiercel.export.identifiers import create_identifiers, to_pascal_case
from tiercel.export.languages import Language

ACTION_GROUP = "Action"


class ConstantGroup(NamedTuple):
    """Unless is_enumeration, its members are integers that index or fill an array with no cast."""

    name: str
    members: dict[str, int]
    is_enumeration: bool = False


def list_constant_groups(agent: Agent, language: Language) -> list[ConstantGroup]:
    """Return the groups, with identifiers that are valid in language."""
    groups = list(_iterate_groups(agent, language.first_index))
    result = []
    names = create_identifiers((group[0] for group in groups), to_pascal_case, ())
    for name, (_, keys, values, is_enumeration) in zip(names, groups, strict=True):
        reserved = {name, *language.reserved_members}
        identifiers = create_identifiers(keys, language.format_member, reserved)
        members = dict(zip(identifiers, values, strict=True))
        result.append(ConstantGroup(name, members, is_enumeration))
    return result


def _iterate_groups(
    agent: Agent, first_index: int
) -> Iterator[tuple[str, Sequence[str], Iterable[int], bool]]:
    features, branches, offsets = (
        agent.features.columns,
        agent.actions.columns,
        agent.actions.offsets,
    )
    yield "Size", ["Observation", "Mask"], [len(features), int(offsets[-1])], False
    if isinstance(agent.observation_space, NamedBox | spaces.Dict):
        indices = range(first_index, first_index + len(features))
        yield "Feature", [column.name for column in features], indices, False
    if len(branches) > 1:
        names = [column.name for column in branches]
        yield "Branch", names, range(first_index, first_index + len(branches)), False
        yield "MaskOffset", names, (first_index + offsets[:-1]).tolist(), False
    for column in branches:
        if column.labels:
            is_only_action = len(branches) == 1 or to_pascal_case(column.name) == ACTION_GROUP
            name = ACTION_GROUP if is_only_action else f"{_get_prefix(column.name)} action"
            yield name, column.labels, range(len(column.labels)), True
    for column in features:
        if column.labels:
            name = f"{_get_prefix(column.name)} label"
            yield name, column.labels, range(len(column.labels)), False


def _get_prefix(name: str) -> str:
    """Return a word even if name has none, as Label alone is a class of Godot's."""
    return name if to_pascal_case(name) else "unnamed"
