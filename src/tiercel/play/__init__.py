"""Playing against a learning NPC, and teaching it, in a window."""
