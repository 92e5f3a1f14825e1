"""The exported policy for a batch of observations, as an ONNX graph: no learning or skill level."""

import itertools
import json
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from tiercel.agent import Agent
from tiercel.array_types import Doubles, Floats
from tiercel.export import onnx_state
from tiercel.export.numbering import format_numbering
from tiercel.export.onnx_builder import FLOAT, INT64, GraphBuilder
from tiercel.export.onnx_network import build_network_branch, build_network_outputs
from tiercel.export.rule_matching import MAX_FLOAT32
from tiercel.export.tables import RuntimeTables
from tiercel.policy.network_policy import NetworkPolicy

_OPSET, _IR_VERSION = 15, 8
_MIN_NORMAL_FLOAT32 = float(np.finfo(np.float32).tiny)


class MaskInput(NamedTuple):
    """offsets has each branch's first column, and then the end. A branch may have no columns."""

    name: str
    offsets: list[int]


def build_onnx_model(agent: Agent, needs_mask: bool = False) -> bytes:
    """Return a serialized model with the input `obs`, (batch, features), and the output `action`.

    If the policy uses history, the input `history` takes the last output `next_history`, or zeros.

    Args:
        needs_mask: Whether to add the input `mask`, (batch, action indices).
    """
    tables, graph = RuntimeTables(agent), GraphBuilder()
    obs, mask = graph.add_input("obs", ["batch", agent.features.width]), None
    if needs_mask:
        name = graph.add_input("mask", ["masks", len(tables.scores)])
        mask = MaskInput(name, tables.action_offsets)
    history_shape = "batch", onnx_state.get_history_size(tables)
    history = graph.add_input("history", history_shape) if tables.has_history else ""
    actions, next_history = build_policy(graph, agent, tables, obs, mask, history)
    shape: list[int | str] = ["batch", len(tables.actions)]
    if isinstance(agent.action_space, Discrete):
        actions, shape = graph.add_node("Reshape", actions, [-1]), ["batch"]
    data_type = FLOAT if agent.actions.continuous.any() else INT64
    graph.add_output("action", graph.add_node("Cast", actions, to=data_type), shape, data_type)
    if tables.has_history:
        graph.add_output("next_history", next_history, history_shape)
    return serialize_model(graph, agent)


def serialize_model(graph: GraphBuilder, agent: Agent) -> bytes:
    helper = graph.onnx.helper
    model = helper.make_model(
        helper.make_graph(graph.nodes, "tiercel", graph.inputs, graph.outputs, graph.constants),
        producer_name="tiercel",
        doc_string=f"An NPC exported by Tiercel.\n# {format_numbering(agent)}\n",
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )
    feature_names = json.dumps([column.name for column in agent.features.columns])
    helper.set_model_props(model, {"senses": feature_names})
    return bytes(model.SerializeToString())


def build_policy(
    graph: GraphBuilder,
    agent: Agent,
    tables: RuntimeTables,
    obs: str,
    mask: MaskInput | None,
    history: str,
) -> tuple[str, str]:
    """Add the actions, (batch, branches), and the next history if the policy has any.

    Args:
        obs: (batch, features).
        history: (batch, `onnx_state.get_history_size`).
    """
    state = onnx_state.build_state(graph, tables, obs, history)
    features = state.features
    policy, outputs, matches, formulas = agent.get_policy(), "", "", ""
    if isinstance(policy, NetworkPolicy):
        outputs = build_network_outputs(graph, policy, features)
    if not outputs or tables.constraint_branches:
        matches = _build_matches(graph, tables, state)
    if tables.has_formulas:
        formulas = _build_formulas(graph, tables, features)
    branches = []
    for branch, (start, stop) in enumerate(itertools.pairwise(tables.action_offsets)):
        if isinstance(policy, NetworkPolicy):
            actions, scores = build_network_branch(
                graph, outputs, policy.offsets, branch, tables.action_values[start:stop]
            )
        else:
            actions, scores = _build_rule_branch(graph, tables, matches, formulas, branch)
        action_mask = _build_mask(graph, tables, features, branch, mask)
        actions, action_mask = _build_constraints(
            graph, tables, matches, formulas, branch, actions, action_mask
        )
        action = _build_selection(graph, actions, scores, action_mask, stop - start)
        is_rounded = tables.branch_is_rounded[branch]
        branches.append(graph.add_node("Round", action) if is_rounded else action)
    actions = graph.add_node("Concat", *branches, axis=1)
    return actions, history and onnx_state.build_next_history(graph, history, actions, state)


def _compute_row_scales(weights: Floats) -> Doubles:
    """Return a power of two for each row. Scaling by it is exact, and prevents overflow of sums."""
    norms = np.abs(weights).sum(axis=1, dtype=float)
    scales: Doubles = 2.0 ** -np.maximum(np.frexp(norms)[1] + 1, 0)
    return scales


def _build_formulas(graph: GraphBuilder, tables: RuntimeTables, features: str) -> str:
    """Add (batch, formulas): the value of each formula, not yet clipped."""
    scales = _compute_row_scales(tables.formula_weights)
    sums = graph.add_node("MatMul", features, tables.formula_weights.T * scales)
    return graph.add_node("Add", graph.add_node("Div", sums, scales), tables.formula_intercepts)


def _build_matches(graph: GraphBuilder, tables: RuntimeTables, state: onnx_state.State) -> str:
    """Add (batch, boxes): 1 where a box contains an observation. Boxes are padded to one length."""
    node, values = graph.add_node, state.features
    spans = list(itertools.pairwise(tables.condition_offsets))
    shape = len(spans), max(stop - start for start, stop in spans) or 1
    features, lower, upper = np.zeros(shape, int), np.full(shape, -np.inf), np.full(shape, np.inf)
    for box, (start, stop) in enumerate(spans):
        features[box, : stop - start] = tables.condition_features[start:stop]
        lower[box, : stop - start] = tables.lower_bounds[start:stop]
        upper[box, : stop - start] = tables.upper_bounds[start:stop]
    feature_count = tables.linear_weights.shape[1]
    features = np.where(features < 0, feature_count - 1 - features, features)
    is_condition = np.isfinite(lower) | np.isfinite(upper)

    invalid = state.invalid
    if tables.linear_features:
        invalid_terms = node("MatMul", invalid, 1.0 * (tables.linear_weights.T != 0))
        invalid = node("Concat", invalid, invalid_terms, axis=1)
        linear_scales = _compute_row_scales(tables.linear_weights)
        weights = tables.linear_weights.T * linear_scales
        values = node("Concat", values, node("MatMul", values, weights), axis=1)
        scales = np.concatenate([np.ones(feature_count), linear_scales])[features]
        lower, upper = lower * scales, upper * scales
        # The bound of `a < b` is the smallest float32, which scaling would round to 0.
        lower = np.where((scales < 1) & (lower > 0), lower.clip(_MIN_NORMAL_FLOAT32), lower)
        upper = np.where((scales < 1) & (upper < 0), upper.clip(None, -_MIN_NORMAL_FLOAT32), upper)
    values = node("Gather", values, features, axis=1)
    is_above = node("GreaterOrEqual", values, lower.clip(-MAX_FLOAT32, MAX_FLOAT32))
    is_below = node("LessOrEqual", values, upper.clip(-MAX_FLOAT32, MAX_FLOAT32))
    # NaN fails the conditions that read it, and no others.
    is_valid = node(
        "Equal", node("Mul", node("Gather", invalid, features, axis=1), 1.0 * is_condition), 0.0
    )
    is_inside = graph.cast_to_float(node("And", node("And", is_above, is_below), is_valid))
    return node("ReduceMin", is_inside, axes=[2], keepdims=0)


def _build_mask(
    graph: GraphBuilder,
    tables: RuntimeTables,
    features: str,
    branch: int,
    mask_input: MaskInput | None,
) -> str:
    """Add (batch or 1, action indices) for one branch. A mask that allows nothing is ignored."""
    node = graph.add_node
    start, stop = tables.action_offsets[branch : branch + 2]
    sources = []
    if mask_input and (columns := np.arange(*mask_input.offsets[branch : branch + 2])).size:
        sources.append((mask_input.name, columns))
    if tables.mask_features[start] >= 0:
        sources.append((features, np.array(tables.mask_features[start:stop])))
    mask = graph.add_constant(np.ones((1, stop - start)))
    for name, columns in sources:
        flags = node("Gather", name, columns, axis=1)
        narrowed = node("Mul", mask, graph.cast_to_float(node("Greater", flags, 0.0)))
        is_empty = node("Sub", 1.0, node("ReduceMax", narrowed, axes=[1]))
        mask = node("Add", narrowed, node("Mul", is_empty, mask))
    return mask


def _build_rule_branch(
    graph: GraphBuilder, tables: RuntimeTables, matches: str, formulas: str, branch: int
) -> tuple[str, str]:
    """Add the value and the score of each action index, both (batch, action indices)."""
    node = graph.add_node
    rules = slice(*tables.rule_offsets[branch : branch + 2])
    start, stop = tables.action_offsets[branch : branch + 2]
    rule_count, action_count = rules.stop - rules.start, stop - start
    rule = graph.find_first_flag(graph.slice_columns(matches, rules.start, rules.stop), rule_count)
    is_own = np.equal.outer(tables.box_action_indices[rules], np.arange(action_count))
    outputs = np.where(is_own, np.c_[tables.box_actions[rules]], tables.action_values[start:stop])
    actions = node("Gather", outputs, rule, axis=0)
    indices = np.c_[tables.box_formulas[rules]]
    if indices.max() >= 0:
        index = node("Gather", indices.clip(0), rule, axis=0)
        value = node("GatherElements", formulas, index, axis=1)
        is_formula = node(
            "Greater", node("Gather", 1.0 * is_own * (indices >= 0), rule, axis=0), 0.0
        )
        actions = node("Where", is_formula, _clip_action(graph, tables, branch, value), actions)
    return actions, node("Gather", tables.get_baseline_scores()[rules, :action_count], rule, axis=0)


def _clip_action(graph: GraphBuilder, tables: RuntimeTables, branch: int, value: str) -> str:
    start, stop = tables.action_offsets[branch : branch + 2]
    low, high = tables.action_values[start], tables.action_values[stop - 1]
    return graph.add_node("Clip", value, low, high)


def _build_constraints(
    graph: GraphBuilder,
    tables: RuntimeTables,
    matches: str,
    formulas: str,
    branch: int,
    actions: str,
    action_mask: str,
) -> tuple[str, str]:
    """Add actions and action_mask as the branch's pins and bans leave them."""
    node = graph.add_node
    action_count = tables.action_offsets[branch + 1] - tables.action_offsets[branch]
    for constraint in np.flatnonzero(np.equal(tables.constraint_branches, branch)).tolist():
        box, is_ban = tables.rule_offsets[-1] + constraint, tables.constraint_is_ban[constraint]
        target = 1.0 * (np.arange(action_count) == tables.box_action_indices[box])
        allows_target = node("ReduceMax", node("Mul", action_mask, target), axes=[1])
        allows_other = node("ReduceMax", node("Mul", action_mask, 1 - target), axes=[1])
        is_matched = graph.slice_columns(matches, box, box + 1)
        applies = node("Mul", node("Mul", allows_target, allows_other), is_matched)
        removed = node("Mul", applies, target if is_ban else 1 - target)
        action_mask = node("Mul", action_mask, node("Sub", 1.0, removed))
        if not is_ban:
            value: str | float = tables.box_actions[box]
            if (formula := tables.box_formulas[box]) >= 0:
                column = graph.slice_columns(formulas, formula, formula + 1)
                value = _clip_action(graph, tables, branch, column)
            actions = node("Where", node("Greater", applies, 0.0), value, actions)
    return actions, action_mask


def _build_selection(
    graph: GraphBuilder, actions: str, scores: str, action_mask: str, action_count: int
) -> str:
    """Add (batch, 1): the value of the first allowed action that has the highest score."""
    node = graph.add_node
    scores = node("Where", node("Greater", action_mask, 0.0), scores, -MAX_FLOAT32)
    action_index = graph.find_first_flag(graph.flag_maxima(scores), action_count)
    return node("GatherElements", actions, node("Unsqueeze", action_index, [1]), axis=1)
