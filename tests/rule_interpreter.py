"""An interpreter of rule text that shares no code with Tiercel, and episodes to run it on.

It evaluates history features from their definitions, by looking back through a list of steps.
"""

import math
import operator
import re

import numpy as np
from gymnasium.spaces import Box, Dict
from hypothesis import strategies as st

import tiercel

MOVES = ["Flee", "Attack", "Hide", "Patrol"]
LABELS = {"kind": ["wolf", "cat", "bear", "rat", "owl"], "stance": ["Idle", "Stunned", "Alert"]}
FEATURES = tiercel.NamedBox(
    ["health", "distance", "speed", "armed", "seen", "kind", "stance"],
    flags=["armed", "seen"],
    labels=LABELS,
    optional=["distance", "speed", "seen", "kind"],
)
ACTIONS = Dict(aim=Box(-4, 4, ()), move=tiercel.NamedDiscrete(MOVES))
DECLARATIONS = "\n" + tiercel.Agent(FEATURES, ACTIONS).rules_text().partition("\n")[2]
DEFAULT_RULE = "OTHERWISE aim = 0 AND move = Patrol"

_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_OPERATORS |= {"=": operator.eq, "!=": lambda first, second: first < second or first > second}
_CALL = re.compile(r"(PREVIOUS|DELTA|STEPS_SINCE)\(([^()]*)\)")


def create_episodes(seed, episode_count=12, step_count=10):
    """Return lists of observations. Numbers are multiples of 0.5, so ties are frequent."""
    generator = np.random.default_rng(seed)

    def draw_observation():
        obs = {name: int(generator.integers(-6, 7)) / 2 for name in FEATURES.names[:3]}
        obs |= {name: bool(generator.random() < 0.4) for name in ("armed", "seen")}
        obs |= {name: str(generator.choice(labels)) for name, labels in LABELS.items()}
        return obs | {name: None for name in sorted(FEATURES.optional) if generator.random() < 0.3}

    return [[draw_observation() for _ in range(step_count)] for _ in range(episode_count)]


def flatten_observation(obs):
    """Return the numbers that an export takes."""
    values = (LABELS[key].index(one) if isinstance(one, str) else one for key, one in obs.items())
    return [math.nan if value is None else float(value) for value in values]


def play_agent(agent, episodes):
    """Return (aim, move) for every step."""
    actions = []
    for episode in episodes:
        agent.reset()
        actions += [(action["aim"], action["move"]) for action in map(agent.act, episode)]
    return np.array(actions, float)


def play_text(text, episodes):
    """Return (aim, move) for every step. Pins apply before plain rules. Bans are not supported."""
    lines = [line.partition("#")[0].strip() for line in text.splitlines()]
    lines = [line for line in lines if line.startswith(("PIN", "IF", "OTHERWISE"))]
    lines.sort(key=lambda line: not line.startswith("PIN"))
    actions = []
    for episode in episodes:
        steps = []
        for obs in episode:
            steps.append(dict(obs))
            steps[-1] |= _decide(lines, steps)
            actions.append((steps[-1]["aim"], MOVES.index(steps[-1]["move"])))
    return np.array(actions, float)


def _decide(lines, steps):
    action = {}
    for line in lines:
        premise, _, consequent = re.split(r"(THEN|OTHERWISE) ", line.removeprefix("PIN "))
        conditions = premise.removeprefix("IF ").strip().split(" AND ") if premise else []
        if all(_is_true(condition, steps) for condition in conditions):
            for assignment in consequent.split(" AND "):
                name, value = assignment.partition(" ELSE ")[0].split(" = ", 1)
                if name == "aim":
                    value = min(max(_evaluate_sum(value, steps, missing_value=0), -4), 4)
                action.setdefault(name, value)
    return action


def _evaluate_feature(text, steps):
    """Return a number, a Boolean, a label or None. The last step has no action yet."""
    if not (call := _CALL.fullmatch(text)):
        return steps[-1][text]
    function, argument = call.groups()
    is_action = re.search(r"\b(aim|move)\b", argument)
    if function == "STEPS_SINCE":
        ages = range(1 if is_action else 0, len(steps))
        return next((age for age in ages if _is_true(argument, steps[: len(steps) - age])), 1000)
    values = [step[argument] for step in (steps[:-1] if is_action else steps)]
    if is_action and not values:
        return 0 if argument == "aim" else None
    if is_action and function == "PREVIOUS":
        return values[-1]
    if is_action and len(values) == 1:
        return 0
    previous, current = values[-2:][0], values[-1]
    if function == "PREVIOUS":
        return previous
    return None if None in (previous, current) else current - previous


def _evaluate_sum(text, steps, missing_value=math.nan):
    total = 0.0
    parts = re.split(r" ([-+]) (?![^()]*\))", text)
    for sign, term in zip(["+", *parts[1::2]], parts[::2], strict=True):
        product = (-1.0 if sign == "-" else 1.0) * (-1 if term.startswith("-") else 1)
        for factor in term.removeprefix("-").split(" * "):
            if factor[0].isdigit():
                product *= float(np.float32(factor))
                continue
            coalesced = re.fullmatch(r"COALESCE\((.*), 0\)", factor)
            value = _evaluate_feature(coalesced[1] if coalesced else factor, steps)
            product *= (0 if coalesced else missing_value) if value is None else value
        total += product
    return float(np.float32(total))


def _is_true(text, steps):
    if text.startswith("("):
        return any(_is_true(part, steps) for part in text[1:-1].split(" OR "))
    if test := re.fullmatch(r"(.*) IS (NOT )?MISSING", text):
        return (_evaluate_feature(test[1], steps) is None) != bool(test[2])
    test = re.fullmatch(r"(\S+) (=|!=|IN|NOT IN) (.*)", text)
    if test and re.fullmatch(r"(PREVIOUS\()?(kind|stance|move)\)?", test[1]):
        value = _evaluate_feature(test[1], steps)
        return value is not None and (value in test[3].split(", ")) == (test[2] in ("=", "IN"))
    parts = re.split(r" (<=|>=|!=|<|>|=) (?![^()]*\))", text)
    if len(parts) == 1:
        return _evaluate_feature(text.removeprefix("NOT "), steps) == (text[:4] != "NOT ")
    sums = [_evaluate_sum(part, steps) for part in parts[::2]]
    return all(
        _OPERATORS[symbol](*sums[index : index + 2]) for index, symbol in enumerate(parts[1::2])
    )


_EVENTS = ["armed", "NOT seen", "kind = bear", "kind != cat", "move = Flee", "move != Hide"]
_EVENTS += ["distance IS MISSING", "seen IS NOT MISSING", "distance > 1", "health <= 0", "aim >= 1"]
_OPTIONAL_NUMBERS = ["distance", "speed", "DELTA(distance)", "PREVIOUS(speed)"]
_NUMBERS = [*_OPTIONAL_NUMBERS, "health", "DELTA(health)", "PREVIOUS(aim)", "DELTA(aim)"]
_LABELED = {**LABELS, "PREVIOUS(move)": MOVES, "PREVIOUS(kind)": LABELS["kind"]}


@st.composite
def _draw_condition(draw):
    def choose(values):
        return draw(st.sampled_from(list(values)))

    first, second = draw(st.permutations(_NUMBERS))[:2]
    comparison = f"{choose(['<', '<=', '>', '>=', '='])} "
    number, labeled = choose([-1, -0.5, 0, 0.5, 2]), choose(_LABELED)
    labels = draw(st.lists(st.sampled_from(_LABELED[labeled]), min_size=1, max_size=2))
    optional = choose([*_OPTIONAL_NUMBERS, "seen", "kind", "PREVIOUS(move)", "PREVIOUS(seen)"])
    return choose(
        [
            f"{first} {comparison}{number}",
            f"{first} {comparison}{second}",
            f"COALESCE({first}, 0) - 2 * {second} {comparison}{number}",
            f"STEPS_SINCE({choose(_EVENTS)}) {comparison}{choose([1, 2, 4])}",
            f"{labeled} {choose(['IN', 'NOT IN'])} {', '.join(labels)}",
            f"{labeled} {choose(['=', '!='])} {labels[0]}",
            f"{optional} IS {choose(['', 'NOT '])}MISSING",
            f"{choose(['', 'NOT '])}{choose(['armed', 'seen', 'PREVIOUS(seen)'])}",
        ]
    )


@st.composite
def draw_line(draw):
    """Return a pin or a rule that uses missing values, label sets and history."""
    conditions = []
    for _ in range(draw(st.integers(1, 3))):
        condition, form = draw(_draw_condition()), draw(st.integers(0, 5))
        subject = condition.removeprefix("NOT ").split(" ")[0]
        if form == 5:
            condition = f"({condition} OR {draw(_draw_condition())})"
        elif form >= 3 and subject in (*_OPTIONAL_NUMBERS, "seen", "kind"):
            condition = f"({condition} OR {subject} IS MISSING)"
        conditions.append(condition)
    move, aim = draw(st.sampled_from(MOVES)), draw(st.sampled_from(["1", *_NUMBERS]))
    consequent = draw(
        st.sampled_from([f"move = {move}", f"aim = {aim}", f"aim = {aim} AND move = {move}"])
    )
    return (
        f"{draw(st.sampled_from(['', '', 'PIN ']))}IF {' AND '.join(conditions)} THEN {consequent}"
    )
