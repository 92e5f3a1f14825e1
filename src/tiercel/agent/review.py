"""Proving what an agent does, and comparing two agents."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tiercel.agent.agent import Agent
from tiercel.array_types import Floats
from tiercel.encoding.alignment import Alignment
from tiercel.encoding.naming import format_name, format_number
from tiercel.encoding.state_alignment import StateAlignment
from tiercel.rules.diff import Diff, compare_rule_lists
from tiercel.rules.program import RuleProgram
from tiercel.rules.verifier import Verification, verify_program


def verify(agent: Agent, specification: str, effort: float = 1) -> Verification:
    """Prove or refute each EXPECT line of specification, over the whole observation space.

    Args:
        effort: Multiplies the work limit, past which an expectation is undecided.

    Example:
        >>> from tiercel import compile_rules
        >>> guard = compile_rules('''
        ...     SENSE health FROM 0 TO 100
        ...     ACTIONS ONE OF Fight, Flee
        ...     IF health < 30 THEN Flee
        ...     OTHERWISE Fight''')
        >>> bool(verify(guard, "EXPECT Flee IF health < 10"))
        True
        >>> verify(guard, "EXPECT NOT Fight IF health <= 30").verdicts[0].counterexample.values
        {'health': 30.0}
    """
    _require_rule_list(agent, "verify")
    program = RuleProgram(specification, has_declarations=False)
    history = program.find_history_features(agent.state_encoder.history)
    if not set(history) <= set(agent.history_features):
        agent = agent.add_history(history)
    rule_list = agent.get_rule_list()
    return verify_program(program, agent.encoder, agent.trainer.learner, rule_list, effort)


def diff(old: Agent, new: Agent, effort: float = 1) -> Diff:
    """Return the regions in which two agents act differently. Their spaces are matched by name.

    Args:
        effort: Multiplies the work limit, past which the rest of the diff is undecided.
    """
    for agent in (old, new):
        _require_rule_list(agent, "diff")
    first, second = _convert_to_common_spaces(old, new)
    states = np.vstack([_convert_remembered_states(agent, second) for agent in (old, new)])
    sides = [(agent.encoder, agent.get_rule_list()) for agent in (first, second)]
    result = compare_rule_lists(sides[0], sides[1], states, effort)
    return replace(result, range_changes=list(_list_range_changes(old, new)))


def _require_rule_list(agent: Agent, operation: str) -> None:
    if agent.has_network_policy:
        raise ValueError(
            f"{operation} needs rules, and the agent's policy is a network. Distill rules, and "
            "review and ship those: tiercel rules FILE --summary 200 > list.txt; "
            "tiercel compile list.txt"
        )


def _convert_to_common_spaces(old: Agent, new: Agent) -> tuple[Agent, Agent]:
    """Return both agents in the spaces of new or, if those cannot hold old's rules, of old."""
    errors = []
    for source, target in ((old, new), (new, old)):
        try:
            if source.has_same_encoding(target):
                return old, new
            converted = source.convert_spaces(target.observation_space, target.action_space)
            target = target.add_history(converted.history_features)
            converted = source.convert_spaces(
                target.observation_space, target.action_space, target.history_features
            )
        except ValueError as error:
            errors.append(error)
        else:
            return (converted, target) if source is old else (target, converted)
    raise ValueError(f"Neither agent's spaces can hold the other's rules. {errors[0]}")


def _list_range_changes(old: Agent, new: Agent) -> Iterator[str]:
    """A range clips its formulas, and the changes show only one agent's range."""
    actions = Alignment(old.actions.vectors, new.action_space)
    for index, column in enumerate(old.actions.columns):
        other = actions.target.columns[actions.get_target_index(index)]
        old_range, new_range = (
            f"{format_number(one.low)} to {format_number(one.high)}" for one in (column, other)
        )
        if not (column.is_discrete and other.is_discrete) and old_range != new_range:
            yield f"The range of {format_name(column.name)} was {old_range}, and is {new_range}."


def _convert_remembered_states(agent: Agent, target: Agent) -> Floats:
    """Return agent's remembered states in target's encoding, or none if they lack a feature."""
    states = agent.get_remembered_states()
    if agent.has_same_encoding(target):
        return states
    with suppress(ValueError):
        observations = Alignment(agent.features, target.observation_space)
        actions = Alignment(agent.actions.vectors, target.action_space)
        encoders = agent.state_encoder, target.state_encoder
        return StateAlignment(*encoders, observations, actions).convert_rows(states)
    return np.empty((0, target.state_encoder.width), np.float32)
