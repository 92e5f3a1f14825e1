"""Unreal Tournament 2004 over GameBots2004. Untested against a real server: see docs/engines.md."""
