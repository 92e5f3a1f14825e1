"""Rollout collection, behavior policies, evaluation and checkpoints."""
