"""Identifiers for generated code, from the user's names. They are ASCII, whatever those hold."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable

# Those of C# and C++, the languages that have namespaces.
_KEYWORD_TEXT = """
abstract alignas alignof and and_eq as asm auto base bitand bitor bool break byte case catch char
char16_t char32_t char8_t checked class co_await co_return co_yield compl concept const const_cast
consteval constexpr constinit continue decimal decltype default delegate delete do double
dynamic_cast else enum event explicit export extern false finally fixed float for foreach friend
goto if implicit in inline int interface internal is lock long mutable namespace new noexcept not
not_eq null nullptr object operator or or_eq out override params private protected public readonly
ref register reinterpret_cast requires return sbyte sealed short signed sizeof stackalloc static
static_assert static_cast string struct switch template this thread_local throw true try typedef
typeid typename typeof uint ulong unchecked union unsafe unsigned ushort using virtual void volatile
wchar_t while xor xor_eq
"""
_KEYWORDS = frozenset(_KEYWORD_TEXT.split())


def to_pascal_case(name: str) -> str:
    return "".join(map(str.capitalize, _split_words(name)))


def to_upper_case(name: str) -> str:
    return "_".join(_split_words(name)).upper()


def create_identifiers(
    names: Iterable[str], convert: Callable[[str], str], reserved: Collection[str]
) -> list[str]:
    """Return a distinct identifier for each name. An index completes one that cannot be used."""
    identifiers, taken = [], set(reserved)
    for index, name in enumerate(names):
        identifier = convert(name)
        if not identifier[:1].isalpha():
            identifier = convert(f"value {identifier or index}")
        while identifier in taken:
            identifier += f"_{index}"
        identifiers.append(identifier)
        taken.add(identifier)
    return identifiers


def check_class_name(name: str, reserved: Collection[str]) -> None:
    if not re.fullmatch(r"[A-Z][A-Za-z0-9]*", name) or name in reserved:
        raise ValueError(
            f"{name!r} cannot name the class; expected an upper-case letter, then letters and "
            "digits, as in GuardNpc, and no name that the generated code uses."
        )


def split_namespace(namespace: str, reserved: Collection[str]) -> list[str]:
    """Return the parts of a name such as Game.AI or game::ai."""
    parts = re.split(r"\.|::", namespace)
    for part in parts:
        if not re.fullmatch(r"[A-Za-z]\w*", part, re.ASCII):
            raise ValueError(
                f"{namespace!r} cannot name the namespace; expected identifiers, as in Game.AI "
                "or game::ai."
            )
        if part in _KEYWORDS or part in reserved:
            raise ValueError(f"{namespace!r} cannot name the namespace: {part} is reserved.")
    return parts


def _split_words(name: str) -> list[str]:
    letters = unicodedata.normalize("NFKD", name)
    unaccented = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+", unaccented)
