"""Reading and editing an agent's rules."""

from collections.abc import Sequence
from typing import Any

from tiercel.agent.interaction import InteractiveAgent
from tiercel.array_types import Floats
from tiercel.learners.default.learner import DefaultLearner
from tiercel.policy.box_rule import BoxRule
from tiercel.policy.constraints import FEEDBACK_THRESHOLD, Constraint
from tiercel.policy.regions import compute_neighborhood
from tiercel.policy.rule_lines import RuleLine, list_rule_lines
from tiercel.policy.rule_list import RuleList
from tiercel.rules.comments import FOOTER, HEADER, CommentWriter
from tiercel.rules.declarations import (
    DECLARATION_KEYWORDS,
    INFERRED_LABELS_COMMENT,
    format_declarations,
    get_declaration_key,
)
from tiercel.rules.explanations import explain_decision, format_lines, list_learned_lines
from tiercel.rules.formatter import Explanation, Rule, format_rule_key
from tiercel.rules.program import ParsedLine, RuleProgram, split_rows

# It is not a comment, so that no parser accepts the text as an agent without rules.
NETWORK_HEADING = (
    "This policy is a network, so this text does not compile. "
    "Distill rules with: tiercel rules FILE --summary 20"
)


class EditableAgent(InteractiveAgent):
    def rules(self) -> list[Rule]:
        """Return its bans and pins, then any learned rules. See `decision_procedure`."""
        learned = list_learned_lines(self.encoder, self._learner)
        return format_lines(self.encoder, [*self._list_constraint_lines(), *learned])

    def rules_text(self) -> str:
        """Return its rules. For an ordered list, `compile_rules` reads the text back.

        For a network, the text says so and lists the constraints, and `compile_rules` rejects it.
        """
        if self.has_network_policy:
            return "\n".join([NETWORK_HEADING, *map(str, self.rules())])
        rule_lines = [*self._list_constraint_lines(), *self._list_complete_lines()]
        writer, columns = CommentWriter(self.comments), self.state_encoder.columns
        lines = [
            *writer.take_lines([HEADER]),
            f"# {len(rule_lines)} rules. {self.decision_procedure}",
        ]
        for line, rule in zip(rule_lines, format_lines(self.encoder, rule_lines), strict=True):
            rows = (Constraint(row, line.weight) for row in line.rows)
            keys = (format_rule_key(row, columns, self.actions) for row in rows)
            lines += writer.annotate_line(str(rule), keys)
        if isinstance(self._learner, DefaultLearner):
            declarations = [
                text
                for line in format_declarations(self.observation_space, self.action_space)
                for text in writer.annotate_line(line, map(get_declaration_key, [line]))
            ]
            lines += ["", *[INFERRED_LABELS_COMMENT] * bool(self._get_inferred_roles())]
            lines += [*writer.take_lines(DECLARATION_KEYWORDS), *declarations]
        return "\n".join([*lines, *writer.take_lines([FOOTER])])

    def explain(self, obs: Any = None, mask: Any = None) -> Explanation:
        """Return the rules behind `act(obs, mask)`, and the runners-up.

        With history, obs is taken as the next step, and the history does not advance. Without obs,
        it explains the last call of `act`.
        """
        if obs is not None:
            vector, env_mask = self.encoder.encode_observation(obs, mask)
            state = self._tracker.begin_step(vector[None]).states[0]
        elif self._last_input and self._last_input[1].ndim == 1:
            _, state, env_mask = self._last_input
            if step := self._tracker.last_step:
                state = step.states[0]
        else:
            raise ValueError("obs is None, and there is no last call of act() to explain.")
        return explain_decision(self.encoder, self._learner, state, env_mask)

    def order(self, text: str) -> None:
        """Add constraints: lines that begin with PIN or NEVER. Training never overrides them."""
        self.apply_program(RuleProgram(text), constraints_only=True)

    def apply_program(
        self, program: RuleProgram, constraints_only: bool = False
    ) -> list[ParsedLine]:
        """Pass the lines of program to `set_rules`, keep its comments, and return the lines."""
        columns = self.state_encoder.columns
        lines = program.parse_lines(columns, self.actions, constraints_only)
        comments = program.list_comments(lines, columns, self.actions)
        self.set_rules(*split_rows(lines))
        self.comments += comments
        return lines

    def praise(self, obs: Any, action: Any) -> None:
        """Give positive feedback. After three calls, action is pinned near obs."""
        self.add_feedback(self._recall_state(obs), action, 1)

    def scold(self, obs: Any, action: Any) -> None:
        """Give negative feedback. After three calls, action is banned near obs."""
        if self.actions.continuous.all():
            raise ValueError("A continuous action cannot be banned. Use `correct` instead.")
        self.add_feedback(self._recall_state(obs), action, -1)

    def correct(self, obs: Any, action: Any) -> None:
        """Pin action near obs at once."""
        self.add_feedback(self._recall_state(obs), action, FEEDBACK_THRESHOLD)

    def add_feedback(self, state: Floats, action: Any, weight: int) -> None:
        """The form of `praise`, `scold` and `correct` for a state. See `Constraint.weight`."""
        columns = self.state_encoder.columns
        encoded_action, rules = self.actions.encode(action), self._learner.get_rules()
        bounds = compute_neighborhood(state, rules, self.get_representative_states(), columns)
        for branch, value in enumerate(encoded_action.tolist()):
            if weight > 0 or not self.actions.continuous[branch]:
                self.constraints.add_feedback(state, BoxRule(*bounds, branch, value, 0, 0), weight)

    def set_rules(self, rules: Sequence[BoxRule], constraints: Sequence[Constraint]) -> None:
        """Replace the learned rules, unless rules is empty, and add constraints."""
        self.constraints.add(constraints)
        if rules:
            self._get_default_learner().set_policy(RuleList.from_box_rules(rules, self.actions))

    def _list_complete_lines(self) -> Sequence[RuleLine]:
        """Return the learned rules, with the fallbacks that a rebuilt list needs under bans."""
        if not (isinstance(learner := self._learner, DefaultLearner) and len(learner)):
            return list_learned_lines(self.encoder, learner)
        bans = (rule for rule, weight in self.constraints.active if weight < 0)
        banned = {(rule.branch, round(rule.encoded_action)) for rule in bans}
        rules = self.get_rule_list().list_banned_fallbacks(banned)
        return list_rule_lines(rules, self.state_encoder.columns)

    def _recall_state(self, obs: Any) -> Floats:
        """Return the state of the last decision if it was on obs, or else that of the next."""
        vector = self.encoder.encode_observation(obs)[0]
        state: Floats = self._tracker.recall_step(vector[None]).states[0]
        return state
