"""Creating an agent from written rules, and summarizing one in fewer rules."""

import itertools
from contextlib import suppress
from typing import Any

from tiercel.agent import NETWORK_HEADING, Agent
from tiercel.encoding.alignment import mark_labels_inferred
from tiercel.games.registry import make_env
from tiercel.policy.rule_lines import list_constraint_lines
from tiercel.rules.declarations import INFERRED_LABELS_COMMENT
from tiercel.rules.program import ParsedLine, RuleProgram
from tiercel.rules.rule_checks import RuleWarning, check_lines
from tiercel.training.step_encoder import StepEncoder

_MIN_STATES_TO_SPLIT = 200
_INHERITED_OPTIONS = ("max_terms", "max_memory")


def compile_rules(text: str, game: str | None = None, seed: int = 0) -> Agent:
    """Return an agent that follows the rules in text, and can be trained further.

    Args:
        game: The Gymnasium id that gives the spaces, if the text does not declare them.

    Example:
        >>> guard = compile_rules('''
        ...     SENSE health FROM 0 TO 100
        ...     ACTIONS ONE OF Fight, Flee
        ...     IF health < 30 THEN Flee
        ...     OTHERWISE Fight''')
        >>> print(guard.explain({"health": 10})[0].action)
        Flee
    """
    return compile_lines(text, game, seed)[0]


def check_rules(text: str, game: str | None = None) -> list[RuleWarning]:
    """Return a warning for each line of a rule text that is unreachable or contradictory."""
    agent, lines = compile_lines(text, game, 0)
    return check_lines(lines, agent.state_encoder)


def compile_lines(text: str, game: str | None, seed: int) -> tuple[Agent, list[ParsedLine]]:
    """Return the result of `compile_rules`, and the lines of its rules."""
    if NETWORK_HEADING in text.splitlines():
        raise ValueError(NETWORK_HEADING)
    program = RuleProgram(text)
    declarations = program.declarations
    observation_space, action_space = declarations.observation_space, declarations.action_space
    # An id with a colon would have Gymnasium import a module that the file names.
    if declarations.env_id and ":" in declarations.env_id:
        raise ValueError(
            f"GAME cannot name a module. Give {declarations.env_id} as the game option."
        )
    if env_id := game or declarations.env_id:
        with make_env(env_id) as env:
            observation_space, action_space = env.observation_space, env.action_space
    if observation_space is None or action_space is None:
        raise ValueError(
            "The rules do not declare the features and actions. Add a line such as "
            "`GAME tiercel/Deathmatch-v0`, or SENSE lines and an ACTIONS line."
        )
    sources = StepEncoder(observation_space, action_space).states.history
    history = program.find_history_features(sources)
    agent = Agent(observation_space, action_space, seed, history=history)
    if INFERRED_LABELS_COMMENT in text and not env_id:
        mark_labels_inferred(agent.features)
        mark_labels_inferred(agent.actions.vectors)
    return agent, agent.apply_program(program)


def summarise(agent: Agent, rules: int) -> tuple[Agent, float]:
    """Return an agent with at most that many rules that acts most like agent, and their agreement.

    Pins and bans are always kept. They count towards the limit, but at least two learned rules
    remain for each action branch. Agreement is measured on `get_representative_states`.
    """
    min_rules = 2 * len(agent.actions.columns)
    if rules < min_rules:
        raise ValueError(f"rules is {rules}; a summary of this agent needs {min_rules} or more.")
    constraint_count = len(
        list_constraint_lines(agent.constraints.active, agent.state_encoder.columns)
    )
    max_learned = max(int(rules) - constraint_count, min_rules)
    states = agent.get_representative_states()
    expected = agent.select_actions(states)
    # Rules need not repeat the constraints, but only the constrained actions show a ban's fallback.
    target_sets = [expected]
    if constraint_count:
        full_mask = agent.actions.full_mask[None]
        target_sets.insert(0, agent.trainer.learner.select_actions(states, full_mask))
    train, test = slice(0, None, 2), slice(1, None, 2)
    if len(states) < _MIN_STATES_TO_SPLIT:
        train = test = slice(None)

    def measure_agreement(summary: Agent, rows: slice) -> float:
        actual = summary.select_actions(states[rows])
        return float(agent.actions.are_close(actual, expected[rows]).all(axis=1).mean())

    kept: dict[str, Any] = {
        name: value for name, value in agent.options.items() if name in _INHERITED_OPTIONS
    }
    kept["history"] = agent.history_features
    candidates = []
    # Branches divide max_rules equally, so a larger budget may also end within the limit.
    budgets = sorted({max_learned, max_learned * len(agent.actions.columns)})
    for targets, budget in itertools.product(target_sets, budgets):
        options: dict[str, Any] = kept | {"max_rules": budget}
        summary = Agent(agent.observation_space, agent.action_space, **options)
        summary.imitate_states(states[train], targets[train])
        candidates.append(summary)
    # Induction may not recover written formulas, so the agent's own rules are also a candidate.
    with suppress(ValueError):  # Its policy is not a rule list.
        rule_list = agent.get_rule_list()
        summary = Agent(agent.observation_space, agent.action_space, **kept)
        summary.set_rules(rule_list.box_rules, [])
        candidates.append(summary)
    candidates = [summary for summary in candidates if len(summary) <= max_learned]
    for summary in candidates:
        summary.constraints.set_state(agent.constraints.get_state())
        summary.comments = list(agent.comments)
    best = max(candidates, key=lambda summary: (measure_agreement(summary, train), -len(summary)))
    return best, measure_agreement(best, test)
