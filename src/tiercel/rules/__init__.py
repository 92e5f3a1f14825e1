"""The parser and formatter of the rule language, which docs/rules.md specifies."""
