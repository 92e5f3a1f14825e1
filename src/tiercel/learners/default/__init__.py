"""The default learner: action values, rules fitted to them, and a test before they act."""
