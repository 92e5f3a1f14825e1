"""Renders page.html, for a training run or for an imitation."""

from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import numpy as np

from tiercel.agent import Agent
from tiercel.encoding.naming import format_value
from tiercel.encoding.spaces import Column
from tiercel.encoding.states import MISSING_LABEL
from tiercel.experiments.agreement import Agreement
from tiercel.games.scenes import Scene
from tiercel.report.changes import MAX_TABLE_ROWS, format_rounded_actions, list_changes
from tiercel.report.curve import build_curve
from tiercel.report.replay import ReplayFrame, sample_replay, stack_frames
from tiercel.rules.explanations import explain_decision, list_learned_lines
from tiercel.training.checkpoints import TrainingRun
from tiercel.training.collector import Episode

_MAX_IMITATION_FRAMES = 300


class Evaluation(NamedTuple):
    """Episodes without exploration.

    Attributes:
        lines: The results as text.
        episodes_by_step: Those of the policy that acted at each step of training.
        frames: Decisions of the final policy, from episode_count episodes.
    """

    lines: Sequence[str] = ()
    start_episodes: Sequence[Episode] = ()
    episodes_by_step: Mapping[int, Sequence[Episode]] = {}
    frames: Sequence[ReplayFrame] = ()
    episode_count: int = 0


def write_report(
    run: TrainingRun,
    env_name: str,
    frames: Sequence[ReplayFrame],
    initial_agent: Agent | None,
    evaluation: Evaluation | None = None,
) -> None:
    """frames are replayed. initial_agent is the agent before training, if it had a teacher."""
    evaluation = evaluation or Evaluation()
    counted_frames = evaluation.frames or frames
    training = {
        "curve": build_curve(run.metrics, evaluation.start_episodes, evaluation.episodes_by_step),
        "changes": initial_agent and list_changes(initial_agent, run.agent, counted_frames),
    }
    name = run.files.agent.path.name
    page = _render_page(run.agent, name, env_name, frames, evaluation, training=training)
    run.files.report.write(page)


def render_imitation_report(
    agent: Agent,
    name: str,
    source_names: Sequence[str],
    columns_by_role: Mapping[str, Sequence[str]],
    agreement: Agreement | None,
) -> bytes:
    frames = sample_replay(agent, _MAX_IMITATION_FRAMES)
    imitation = {"columns_by_role": columns_by_role, "agreement": agreement}
    return _render_page(
        agent, name, ", ".join(source_names), frames, Evaluation(), imitation=imitation
    )


def format_feature_values(agent: Agent, states: Any) -> tuple[list[str], list[list[str]]]:
    """Return the names of the features and history features, and their values in each state."""
    columns = [*agent.features.columns, *agent.state_encoder.history.columns]
    rows = agent.state_encoder.decode_values(states).tolist()
    names = [column.name for column in columns]
    return names, [list(map(_format_cell, columns, row, strict=True)) for row in rows]


def _render_page(
    agent: Agent,
    name: str,
    source: str,
    frames: Sequence[ReplayFrame],
    evaluation: Evaluation,
    training: dict[str, Any] | None = None,
    imitation: dict[str, Any] | None = None,
) -> bytes:
    counted_frames, replay = evaluation.frames or frames, _serialize_replay(agent, frames)
    actions = format_rounded_actions(
        agent, agent.select_actions(*stack_frames(agent, counted_frames))
    )
    explanation_indices = (replay["states"][visit][0] for visit in replay["visits"])
    moments = Counter(
        rule for one in explanation_indices for rule in replay["explanations"][one][1]
    )
    template = files(__package__).joinpath("page.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["thousands"] = "{:,}".format
    environment.filters["percent"] = "{:.1%}".format
    page = environment.from_string(template).render(
        name=name,
        source=source,
        agent=agent,
        evaluation=evaluation,
        training=training,
        imitation=imitation,
        rules=agent.rules(),
        moment_counts=moments,
        action_counts=Counter(actions).most_common(MAX_TABLE_ROWS),
        decision_count=len(counted_frames),
        replay=replay,
    )
    return page.encode(errors="replace")


def _serialize_replay(agent: Agent, frames: Sequence[ReplayFrame]) -> dict[str, Any]:
    """Each state and each explanation is written once."""
    unique_frames = {_get_key(frame): frame for frame in frames}
    state_indices = {key: index for index, key in enumerate(unique_frames)}
    names, rows = format_feature_values(agent, stack_frames(agent, [*unique_frames.values()])[0])
    indices: dict[tuple[str, tuple[int, ...]], int] = {}  # Of each text, with its rules.
    states, learner = [], agent.trainer.learner
    lines = list_learned_lines(agent.encoder, learner)
    for (state, env_mask, _), row in zip(unique_frames.values(), rows, strict=True):
        explanation = explain_decision(agent.encoder, learner, state, env_mask, lines=lines)
        key = str(explanation), tuple(explanation.indices)
        states.append([indices.setdefault(key, len(indices)), row])
    scenes = [frame.scene for frame in frames if frame.scene]
    return {
        "features": names,
        "states": states,
        "explanations": list(indices),
        "visits": [state_indices[_get_key(frame)] for frame in frames],
        "background": scenes and scenes[0][:3],
        **_serialize_scenes(scenes),
    }


def _format_cell(column: Column, value: float) -> str:
    return MISSING_LABEL if np.isnan(value) else format_value(column, value)


def _get_key(frame: ReplayFrame) -> tuple[bytes, bytes]:
    return frame.state.tobytes(), frame.env_mask.tobytes()


def _serialize_scenes(scenes: Sequence[Scene]) -> dict[str, Any]:
    """Each shape is written once, as most do not move between frames."""
    indices: dict[tuple[Any, ...], int] = {}
    frames = []
    for scene in scenes:
        shapes = [(*shape[:2], *(round(value, 1) for value in shape[2:])) for shape in scene.shapes]
        frames.append([scene.caption, [indices.setdefault(one, len(indices)) for one in shapes]])
    return {"shapes": list(indices), "frames": frames}
