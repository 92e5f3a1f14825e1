"""The agent file and its migrations. docs/files.md describes the format."""
