"""Training against a user's game. See docs/protocol.md and docs/unity.md."""
