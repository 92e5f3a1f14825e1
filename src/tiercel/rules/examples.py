"""Concrete states, and the assumptions under which `verify` and `diff` look for them."""

from dataclasses import dataclass

import numpy as np

from tiercel.array_types import Floats
from tiercel.encoding.history import IS_MISSING
from tiercel.encoding.naming import format_feature, format_number, format_value
from tiercel.encoding.spaces import Column
from tiercel.encoding.states import StateEncoder
from tiercel.rules.solver.linear_programs import MAX_MAGNITUDE
from tiercel.training.step_encoder import StepEncoder

Value = float | bool | str | None


@dataclass(frozen=True, eq=False)
class Example:
    """One state. `str(example)` is the text that `tiercel explain` takes.

    Attributes:
        observation: A flat observation, which `act` accepts for any space. NaN means missing.
        values: Each feature's number, Boolean, label or None, and then each history feature's.
        is_first_step: Whether the history is that of `act(observation)` after `reset()`.
    """

    observation: Floats
    values: dict[str, Value]
    is_first_step: bool
    text: str

    def __str__(self) -> str:
        return self.text


def create_example(encoder: StateEncoder, state: Floats) -> Example:
    columns = [*encoder.features.columns, *encoder.history.columns]
    pairs = list(zip(columns, encoder.decode_values(state[None])[0].tolist(), strict=True))
    is_first_step = np.array_equal(state, clear_history(encoder, state))
    shown_pairs = pairs[: encoder.features.width] if is_first_step else pairs
    return Example(
        encoder.decode_observations(state[None])[0],
        {column.name: _convert_value(column, value) for column, value in pairs},
        is_first_step,
        " ".join(_format_assignment(*pair) for pair in shown_pairs),
    )


def clear_history(encoder: StateEncoder, state: Floats) -> Floats:
    """Return the state that has the same observation in an episode's first step."""
    observations = encoder.decode_observations(state[None]).copy()
    first_state: Floats = encoder.encode_step(observations, encoder.create_memory(1))[0]
    return first_state


def list_assumptions(encoder: StepEncoder, assumes_magnitude: bool) -> tuple[str, ...]:
    assumptions = ["Features are within their declared bounds, and the agent does not explore."]
    if encoder.mask_features is None:
        assumptions.append("The game allows every action: there is no action mask.")
    else:
        assumptions.append("The only action mask is the one in the observation.")
    if encoder.states.history.features:
        assumptions.append(
            "History features may have any values, except that STEPS_SINCE agrees with the "
            "current step. An example with history may be unreachable."
        )
    if assumes_magnitude:
        assumptions.append(f"Unbounded features in weighted sums are within ±{MAX_MAGNITUDE:,.0f}.")
    return tuple(assumptions)


def _convert_value(column: Column, value: float) -> Value:
    if np.isnan(value):
        return None
    if column.labels:
        return column.labels[int(value)]
    return bool(value) if column.is_flag else value


def _format_assignment(column: Column, value: float) -> str:
    name = format_feature(column)
    if np.isnan(value):
        return f"{name} {IS_MISSING}"
    if column.is_flag:
        return f"{name}={'true' if value else 'false'}"
    return f"{name}={format_value(column, value) if column.is_discrete else format_number(value)}"
