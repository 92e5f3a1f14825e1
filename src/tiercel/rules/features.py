"""Parses references to features: names, history features and values."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from tiercel.array_types import Floats
from tiercel.encoding.history import (
    IS_MISSING,
    IS_NOT_MISSING,
    Function,
    History,
    HistoryFeature,
)
from tiercel.encoding.naming import format_name
from tiercel.encoding.spaces import Column
from tiercel.encoding.states import StateEncoder, get_declared_column
from tiercel.policy.feature_conditions import can_be_missing
from tiercel.rules.tokenizer import BOOLEAN_VALUES, TokenStream
from tiercel.text import find_name, normalize_name

MAX_FLOAT32 = float(np.finfo(np.float32).max)

_HISTORY_CALL = re.compile(rf"(?:{'|'.join(Function.__members__)})\s*+\(", re.I)
_OPERATORS = "=", "==", "!=", "<", "<=", ">", ">="


class FeatureResolver:
    """Finds the column of a state to which rule text refers. kind names it in error messages."""

    def __init__(
        self, columns: Sequence[Column], action_columns: Sequence[Column], kind: str = "feature"
    ) -> None:
        self._kind = kind
        self._indices = [index for index, column in enumerate(columns) if not column.is_derived]
        self._names = [columns[index].name for index in self._indices]
        self._keys = set(map(normalize_name, self._names))
        self._derived = {c.name: index for index, c in enumerate(columns) if c.is_derived}
        declared = [get_declared_column(columns[index]) for index in self._indices]
        self._history = History(declared, action_columns)

    def is_at_feature(self, tokens: TokenStream) -> bool:
        return _is_at_history_feature(tokens) or normalize_name(tokens.peek_name()) in self._keys

    def parse_feature(self, tokens: TokenStream) -> int:
        """Parse a name or a history feature, and return the index of its column."""
        if not _is_at_history_feature(tokens):
            return self._indices[find_name(tokens.read_name(), self._names, self._kind)]
        name = self._history.describe_feature(_parse_history_feature(tokens, self._history)).name
        if name not in self._derived:
            raise ValueError(
                f"The agent does not keep {name}. Add this line to its rule text and compile "
                f"that, or use agent = agent.add_history([{name!r}])."
            )
        return self._derived[name]


def parse_history(texts: Iterable[str], history: History) -> list[HistoryFeature]:
    """Parse one history feature of the sources of history from each text. Repeats are dropped."""
    features = []
    for text in texts:
        try:
            tokens = TokenStream(text)
            features.append(_parse_history_feature(tokens, history))
            tokens.expect_end()
        except (TypeError, ValueError) as error:
            raise ValueError(f"history contains {text!r}. {error}") from None
    return list(dict.fromkeys(features))


def find_history_features(line: str, history: History) -> list[str]:
    """Return the text of each history feature that occurs in a line of rule text."""
    texts = []
    tokens = TokenStream(line if _HISTORY_CALL.search(line) else "")
    while tokens:
        if _is_at_history_feature(tokens):
            texts.append(history.describe_feature(_parse_history_feature(tokens, history)).name)
        else:
            tokens.accept_token(tokens.peek_token())
    return texts


def parse_value(tokens: TokenStream, column: Column, kind: str = "value") -> float:
    """Parse a label, a Boolean or a number. kind names a label in error messages."""
    if column.labels and not tokens.is_at_number():
        return find_name(tokens.read_name(), column.labels, kind)
    if column.is_flag and (keyword := tokens.accept_token(*BOOLEAN_VALUES)):
        return BOOLEAN_VALUES[keyword]
    return tokens.read_number()


def parse_missing_test(tokens: TokenStream) -> str:
    """Return IS_MISSING or IS_NOT_MISSING, or "" if the next token is not IS."""
    if not tokens.accept_token("IS"):
        return ""
    is_negated = tokens.accept_token("NOT")
    tokens.expect_token("MISSING")
    return IS_NOT_MISSING if is_negated else IS_MISSING


def check_bound(value: float, name: str) -> float:
    """Return value rounded to float32. name is that of the feature that it bounds."""
    if not abs(value) < MAX_FLOAT32:
        raise ValueError(
            f"The bound {value:g} on {name} is outside the float32 range. Remove the condition."
        )
    return float(np.float32(value))


def parse_state(
    text: str, states: StateEncoder, action_columns: Sequence[Column]
) -> tuple[Floats, dict[int, int]]:
    """Return the state for feature values such as `health = 10, armed`, and its unknown columns.

    Omitted flags are false, omitted optional features are missing, and omitted history features
    have the values of an episode's first step. Any other omitted feature has an arbitrary value.
    The second result maps each column that depends on such a feature to that feature's column.
    """
    tokens, resolver = TokenStream(text), FeatureResolver(states.columns, action_columns)
    first_index, size = states.observation_indices.start, states.history.observation_size
    observed = dict(enumerate(states.history.sources[:size], first_index))
    values = {
        index: np.nan if column.is_optional else 0.0
        for index, column in observed.items()
        if column.is_optional or column.is_flag
    }
    while tokens:
        index = resolver.parse_feature(tokens)
        column = get_declared_column(states.columns[index])
        if (tokens.peek_token(), tokens.peek_token(1)) == ("IS", "MISSING"):
            if not can_be_missing(states.columns[index]):
                raise ValueError(f"{column.name} is not optional, so it cannot be missing.")
            parse_missing_test(tokens)
            values[index] = np.nan
        elif column.is_flag and tokens.peek_token() != "=":
            values[index] = 1.0
        else:
            tokens.expect_token("=")
            values[index] = parse_value(tokens, column)
        tokens.accept_token(",", "AND")
    unknown = {index: index for index in observed if index not in values}
    for index, feature in enumerate(states.history.features, states.observation_indices.stop):
        has_unknown_source = feature.source < size and first_index + feature.source in unknown
        if has_unknown_source and index not in values and feature.function != Function.DELTA:
            unknown[index] = first_index + feature.source
    for index in observed.keys() - values.keys():
        values[index] = min(max(0.0, observed[index].low), observed[index].high)
    vector = states.features.encode(np.array([values[index] for index in observed]))
    row = states.decode_values(states.encode_step(vector[None], states.create_memory(1)))
    for index, value in values.items():
        row[0, index - first_index] = value
    return states.vectors.encode(states.encode_values(row)[0]), unknown


def _is_at_history_feature(tokens: TokenStream) -> bool:
    return tokens.peek_token(1) == "(" and tokens.peek_token() in Function.__members__


def _parse_history_feature(tokens: TokenStream, history: History) -> HistoryFeature:
    function = Function[tokens.expect_token(*Function.__members__)]
    tokens.expect_token("(")
    is_counter = function == Function.STEPS_SINCE
    is_negated = is_counter and tokens.accept_token("NOT")
    if _is_at_history_feature(tokens):
        raise ValueError("History features cannot be nested. Name a feature or an action.")
    index = _find_source(tokens.read_name(), history)
    source, operator, value = history.sources[index], "", 0.0
    if is_counter and not is_negated:
        if operator := tokens.accept_token(*_OPERATORS).replace("==", "="):
            value = check_bound(parse_value(tokens, source), source.name)
        else:
            operator = parse_missing_test(tokens)
    if is_counter and not operator:
        if not source.is_flag:
            example = f"= {format_name(source.labels[0])}" if source.labels else "> 0"
            raise ValueError(
                f"{source.name} is not a flag. Compare it, as in: "
                f"STEPS_SINCE({format_name(source.name)} {example})"
            )
        operator, value = "=", 0.0 if is_negated else 1.0
    tokens.expect_token(")")
    return HistoryFeature(function, index, operator, value)


def _find_source(name: str, history: History) -> int:
    """`action` names the only action branch, whatever that is called."""
    names = [source.name for source in history.sources]
    is_alias = len(names) == history.observation_size + 1 and normalize_name(name) == "action"
    if is_alias and "action" not in map(normalize_name, names):
        return history.observation_size
    return find_name(name, names, "feature or action")
