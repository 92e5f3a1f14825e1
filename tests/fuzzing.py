"""Hypothesis strategies that corrupt valid input."""

from hypothesis import strategies as st

TOKENS = [*'"\\{}[],;=<-.\n\0 ', "", "1e999", "nan", "-1", "9" * 30, "null", "\ufeff", "AND", "²"]
JSON_VALUES = st.recursive(
    st.sampled_from([None, True, -1, 0, 3, 0.5, 10**30, float("nan"), "", "box", "Dict"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.just("obs"), inner),
    max_leaves=5,
)


@st.composite
def corrupt_bytes(draw, content):
    """Replace up to three short ranges of content."""
    tokens = st.sampled_from(TOKENS).map(str.encode) | st.binary(max_size=3)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        content = content[:start] + draw(tokens) + content[start + draw(st.integers(0, 6)) :]
    return content


@st.composite
def corrupt_json(draw, value):
    """Replace one element of a JSON value."""
    if not isinstance(value, dict | list) or not value or not draw(st.integers(0, 7)):
        return draw(JSON_VALUES)
    copy = value.copy()
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy[key] = draw(corrupt_json(value[key]))
    return copy


def parse_or_none(parse, *arguments):
    """Return parse(*arguments), or None if it refuses the input with ValueError."""
    try:
        return parse(*arguments)
    except ValueError:
        return None
