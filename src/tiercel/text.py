"""Reading of text files, and case-insensitive name lookup."""

import difflib
import json
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

MAX_LINE_LENGTH = 2**20  # Characters.

_MAX_NAME_LENGTH = 200  # Longer names are truncated for suggestions and error messages.
_MAX_LISTED_NAMES = 20


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a UTF-8, UTF-16 or UTF-32 file for reading. The encoding is detected."""
    with path.open("rb") as binary_file:
        encoding = json.detect_encoding(binary_file.read(4))
    try:
        with path.open(encoding=encoding, newline="") as file:
            yield file
    except UnicodeError:
        raise ValueError(f"{path} is not Unicode text. Save it again as UTF-8.") from None


def iterate_lines(file: TextIO, path: Path) -> Iterator[str]:
    """Yield lines with their endings. Raise ValueError at one that exceeds MAX_LINE_LENGTH."""
    for line_number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), 1):
        if len(line) == MAX_LINE_LENGTH and line[-1] not in "\r\n":
            raise ValueError(
                f"{path}, row {line_number} has over {MAX_LINE_LENGTH:,} characters. "
                "Write one step per line."
            )
        yield line.rstrip("\0\x1a")  # A crash or an old editor may pad the last line.


def read_text(path: Path, max_characters: int) -> str:
    """Return the content of a file. Raise ValueError if it exceeds max_characters."""
    with open_text(path) as file:
        text = file.read(max_characters + 1)
    if len(text) > max_characters:
        raise ValueError(f"{path} has over {max_characters:,} characters. Check the path.")
    return text


def clean_name(name: str) -> str:
    """Return name in NFC form and with whitespace collapsed, as it is shown."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def normalize_name(name: str) -> str:
    """Return name in NFKC form, case-folded and with whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def find_name(name: str, known_names: Iterable[str], kind: str) -> int:
    """Return the index of an exact match, or else of a unique match after `normalize_name`.

    Raise a ValueError that suggests the closest name. kind is its noun, such as "feature".
    """
    names = list(known_names)
    if name in names:
        return names.index(name)
    key, keys = normalize_name(name), list(map(normalize_name, names))
    if keys.count(key) == 1:
        return keys.index(key)
    if close_matches := difflib.get_close_matches(key[:_MAX_NAME_LENGTH], keys, 1):
        hint = f"Did you mean {names[keys.index(close_matches[0])]!r}?"
    else:
        ellipsis = ", ..." if len(names) > _MAX_LISTED_NAMES else ""
        hint = f"Choose from: {', '.join(names[:_MAX_LISTED_NAMES])}{ellipsis}."
    raise ValueError(f"There is no {kind} {name[:_MAX_NAME_LENGTH]!r}. {hint}")
