"""A designer's comments, kept with the rules and declarations that they describe."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

HEADER, FOOTER = "header", "footer"  # The keys of the comments that belong to no line.

_COMMENT_LINE = re.compile(r"#[^\r\n]*")


class Comment(NamedTuple):
    """key identifies a line, whatever its position and spelling. Each text begins with #."""

    key: str
    above: tuple[str, ...]
    trailing: str = ""


def read_comments(data: Any) -> list[Comment]:
    """Return validated comments from their JSON form."""
    comments = [Comment(key, tuple(above), trailing) for key, above, trailing in data]
    for key, above, trailing in comments:
        texts = (*above, trailing or "#")
        if not (isinstance(key, str) and all(map(_COMMENT_LINE.fullmatch, texts))):
            raise ValueError(f"comments contains {texts!r}; expected lines that begin with #")
    return comments


class CommentWriter:
    """Adds each comment to the first line that has its key."""

    def __init__(self, comments: Iterable[Comment]) -> None:
        self._pending: defaultdict[str, deque[Comment]] = defaultdict(deque)
        for comment in comments:
            self._pending[comment.key].append(comment)

    def annotate_line(self, line: str, keys: Iterable[str]) -> list[str]:
        """Return line with its comments. keys is not read if there are no comments."""
        pending = self._pending
        comments = [pending[key].popleft() for key in keys if pending.get(key)] if pending else []
        above = [text for comment in comments for text in comment.above]
        return [*above, "  ".join([line, *filter(None, (one.trailing for one in comments))])]

    def take_lines(self, prefixes: Sequence[str]) -> list[str]:
        """Return the unused comments whose keys begin with one of prefixes, each as a line."""
        keys = [key for key in self._pending if key.startswith(tuple(prefixes))]
        comments = [comment for key in keys for comment in self._pending.pop(key)]
        return [text for one in comments for text in (*one.above, one.trailing) if text]
