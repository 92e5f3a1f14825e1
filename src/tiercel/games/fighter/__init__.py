"""A fighting game in the style of Cho and others. docs/games.md gives its rules."""
