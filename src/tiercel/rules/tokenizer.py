"""Splits one line of rule text into tokens."""

import json
import re
from typing import NoReturn

MAX_LINE_LENGTH = 2**20  # In characters.
BOOLEAN_VALUES = {"TRUE": 1.0, "FALSE": 0.0}

# No pattern backtracks, and an unclosed quote consumes the rest of the line, so time is linear.
NUMBER_PATTERN = r"[-+]?(?:(?:\d++\.?+\d*+|\.\d++)(?:e[-+]?\d++)?|inf)(?!\w)"
_QUOTED_PATTERN = r'"(?:[^"\\]|\\.)*+"'
_TOKEN = re.compile(rf"#.*|{_QUOTED_PATTERN}?|{NUMBER_PATTERN}|\w[\w.\[\]]*|[<>=!]=|\S", re.I)
_NUMBER = re.compile(NUMBER_PATTERN, re.I)
_NAME = re.compile(rf"{_QUOTED_PATTERN}|\w.*")


class TokenStream:
    """The tokens of a line, consumed from left to right. Keywords are case-insensitive.

    Attributes:
        comment: The line's trailing comment, or "".
        read_numbers: The results of `read_number` so far.
    """

    def __init__(self, line: str) -> None:
        if len(line) > MAX_LINE_LENGTH:
            raise ValueError(
                f"A line may have {MAX_LINE_LENGTH:,} characters, but this one has {len(line):,}."
            )
        tokens: list[str] = _TOKEN.findall(line)
        self.comment = tokens.pop() if tokens and tokens[-1].startswith("#") else ""
        self._stack = tokens[::-1]
        self.read_numbers: list[float] = []

    def __bool__(self) -> bool:
        return bool(self._stack)

    def peek_token(self, offset: int = 0) -> str:
        """Return an upcoming token in upper case without consuming it, or "" past the end."""
        return self._stack[-1 - offset].upper() if offset < len(self._stack) else ""

    def is_at_number(self) -> bool:
        return bool(_NUMBER.fullmatch(self.peek_token()))

    def is_at_sign(self) -> bool:
        """Return whether the next token is + or -, or a number that begins with one."""
        return self.peek_token().startswith(("+", "-"))

    def peek_name(self) -> str:
        """Return the next token as a name without consuming it, or "" if it is not a name."""
        if not _NAME.fullmatch(self.peek_token()):
            return ""
        token = self._stack[-1]
        return json.loads(token, strict=False) if token.startswith('"') else token

    def accept_token(self, *candidates: str) -> str:
        """Consume and return the next token if it is one of candidates. Otherwise return ""."""
        return self._stack.pop().upper() if self.peek_token() in candidates else ""

    def expect_token(self, *candidates: str) -> str:
        """Consume and return the next token, which must be one of candidates."""
        return self.accept_token(*candidates) or self._raise_syntax_error(" or ".join(candidates))

    def expect_end(self) -> None:
        if self:
            self._raise_syntax_error("the end of the line (a comment begins with #)")

    def read_name(self) -> str:
        if not _NAME.fullmatch(self.peek_token()):
            self._raise_syntax_error("a name (in double quotes if it has spaces or punctuation)")
        name = self.peek_name()
        self._stack.pop()
        return name

    def read_names(self) -> list[str]:
        """Read one or more comma-separated names."""
        names = [self.read_name()]
        while self.accept_token(","):
            names.append(self.read_name())
        return names

    def read_remainder(self) -> str:
        """Consume all tokens, and return them without the whitespace between them."""
        text, self._stack = "".join(reversed(self._stack)), []
        return text

    def read_number(self) -> float:
        if not self.is_at_number():
            self._raise_syntax_error("a number, such as 0.5")
        self.read_numbers.append(float(self._stack.pop()))
        return self.read_numbers[-1]

    def _raise_syntax_error(self, expected: str) -> NoReturn:
        actual = repr(self._stack[-1][:50]) if self else "the end of the line"
        hint = " For OR, write two rules, or (a OR b)." if self.peek_token() == "OR" else ""
        raise ValueError(f"Expected {expected}, but found {actual}.{hint}")
