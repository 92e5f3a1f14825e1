"""Parses a complete rule text: declarations, rules and constraints."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.history import History
from tiercel.encoding.naming import format_name
from tiercel.encoding.spaces import Column
from tiercel.policy.box_rule import BoxRule, LinearTerms
from tiercel.policy.constraints import Constraint, check_constraint_count
from tiercel.rules.comments import FOOTER, HEADER, Comment
from tiercel.rules.declarations import (
    DECLARATION_KEYWORDS,
    INFERRED_LABELS_COMMENT,
    Declarations,
    get_declaration_key,
)
from tiercel.rules.features import find_history_features
from tiercel.rules.formatter import format_rule_key
from tiercel.rules.parser import RuleParser, remove_statistics
from tiercel.rules.tokenizer import TokenStream

MAX_CHARACTERS = 2**25

_MAX_BOUND_COUNT = 2**25  # rule_count * (feature_count + sum_count)
_MAX_COMMENT_CHARACTERS = 2**22  # They must fit in the header of an agent file.
_MAX_SUM_COUNT = 1024
_MAX_ADDED_ROWS = 2**16  # By IN, != and OR.
_DECLARATION = re.compile(rf"\s*({'|'.join(DECLARATION_KEYWORDS)})\b", re.I)
# `tiercel rules` writes these anew, where they still apply.
_GENERATED_COMMENT = re.compile(
    r"# \d+ rules\. The first rule that matches acts\.|# A summary\. It makes [\d.]+% of the "
    rf"agent's decisions\.|{re.escape(INFERRED_LABELS_COMMENT)}"
)


class ParsedLine(NamedTuple):
    """A rule, a pin or a ban, with the rows that it stands for."""

    number: int
    rows: list[Constraint]


class RuleProgram:
    """A rule text. The constructor parses its declarations, and `parse_lines` its rules.

    Attributes:
        rule_lines: The number and text of each line that is not a declaration or a comment.
    """

    def __init__(self, text: str, has_declarations: bool = True) -> None:
        if len(text) > MAX_CHARACTERS:
            raise ValueError(
                f"The rule text has {len(text):,} characters; expected at most {MAX_CHARACTERS:,}."
            )
        self.declarations = Declarations()
        self.rule_lines: list[tuple[int, str]] = []
        self._comments: list[Comment] = []  # All but those of rules.
        self._rule_comments: dict[int, Comment] = {}  # By line number, and without keys.
        above: list[str] = []
        is_in_header = True
        for line_number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
            content = line.strip()
            is_declaration = has_declarations and _DECLARATION.match(line)
            is_separator = not content or _GENERATED_COMMENT.fullmatch(content)
            if is_in_header and above and (is_declaration or is_separator):
                self._comments.append(Comment(HEADER, tuple(above)))
                above = []
            if is_separator:
                continue
            if content.startswith("#"):
                above.append(content)
                continue
            with add_line_context(line_number, line):
                trailing = TokenStream(line).comment.rstrip() if "#" in line else ""
                if is_declaration:
                    self.declarations.parse_line(line)
                    self._comments.append(
                        Comment(get_declaration_key(line), tuple(above), trailing)
                    )
                else:
                    self.rule_lines.append((line_number, line))
                    if (trailing := remove_statistics(trailing)) or above:
                        self._rule_comments[line_number] = Comment("", tuple(above), trailing)
            above, is_in_header = [], False
        self._comments.append(Comment(FOOTER, tuple(above)))

    def list_comments(
        self, lines: Sequence[ParsedLine], features: Sequence[Column], actions: ActionEncoder
    ) -> list[Comment]:
        """Return a designer's comments. lines is the result of `parse_lines`."""
        comments = [comment for comment in self._comments if comment.above or comment.trailing]
        comments += [
            comment._replace(key=format_rule_key(line.rows[0], features, actions))
            for line in lines
            if (comment := self._rule_comments.get(line.number))
        ]
        size = sum(len(text) for one in comments for text in (*one.above, one.trailing))
        if size > _MAX_COMMENT_CHARACTERS:
            raise ValueError(
                f"The comments have {size:,} characters; expected at most "
                f"{_MAX_COMMENT_CHARACTERS:,}."
            )
        return comments

    def find_history_features(self, history: History) -> list[str]:
        """Return the text of each history feature that the rules use. history has the sources."""
        texts = []
        for line_number, line in self.rule_lines:
            with add_line_context(line_number, line):
                texts += find_history_features(line, history)
        return list(dict.fromkeys(texts))

    def parse_lines(
        self, features: Sequence[Column], actions: ActionEncoder, constraints_only: bool = False
    ) -> list[ParsedLine]:
        """Return the rules, pins and bans. constraints_only rejects plain rules."""
        self._check_size(len(features), sum_count=0, added_count=0)
        parser, lines = RuleParser(features, actions), []
        unique_sums: set[LinearTerms] = set()
        otherwise_lines: dict[int, int] = {}  # The line number of each branch's OTHERWISE.
        added_count = constraint_count = 0
        for line_number, line in self.rule_lines:
            with add_line_context(line_number, line):
                rows = parser.parse_line(line, line_number)
                lines.append(ParsedLine(line_number, rows))
                added_count += len(rows) - len({rule.branch for rule, _ in rows})
                unique_sums.update(one.terms for rule, _ in rows for one in rule.linear_conditions)
                self._check_size(len(features), len(unique_sums), added_count)
                for rule, weight in rows:
                    if weight:
                        check_constraint_count(constraint_count := constraint_count + 1)
                        continue
                    if constraints_only:
                        raise ValueError("Expected a line that begins with PIN or NEVER.")
                    if rule.branch in otherwise_lines:
                        raise ValueError(
                            "This rule is unreachable. Move it above the OTHERWISE in line "
                            f"{otherwise_lines[rule.branch]}."
                        )
                    if rule.is_unconditional:
                        otherwise_lines[rule.branch] = line_number
        has_rules = any(not line.rows[0].weight for line in lines)
        for branch, column in enumerate(actions.columns):
            if has_rules and branch not in otherwise_lines:
                value = format_name(column.labels[0]) if column.labels else f"{column.low:g}"
                raise ValueError(
                    f"{column.name} has no default rule. Add a last line such as: "
                    f"OTHERWISE {format_name(column.name)} = {value}"
                )
        return lines

    def _check_size(self, feature_count: int, sum_count: int, added_count: int) -> None:
        """added_count is the number of rows beyond the first alternative of each line."""
        if added_count > _MAX_ADDED_ROWS:
            raise ValueError(
                f"IN, != and OR may add {_MAX_ADDED_ROWS:,} combinations of ranges, but these "
                f"rules add {added_count:,}."
            )
        if sum_count > _MAX_SUM_COUNT:
            raise ValueError(
                f"Rules may have {_MAX_SUM_COUNT:,} distinct sums, but these have {sum_count:,}."
            )
        rule_count = len(self.rule_lines) + added_count
        if rule_count * (feature_count + sum_count) > _MAX_BOUND_COUNT:
            raise ValueError(
                f"{rule_count:,} rules times {feature_count + sum_count:,} features and sums "
                f"exceeds the limit of {_MAX_BOUND_COUNT:,}. Delete some rules."
            )


def split_rows(lines: Sequence[ParsedLine]) -> tuple[list[BoxRule], list[Constraint]]:
    """Return the plain rules, and the pins and bans."""
    rows = [row for line in lines for row in line.rows]
    return [row.rule for row in rows if not row.weight], [row for row in rows if row.weight]


@contextmanager
def add_line_context(line_number: int, line: str) -> Iterator[None]:
    """Add line_number and line to the message of a ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Line {line_number}: {error}\n    {line.strip()[:200]}") from None
