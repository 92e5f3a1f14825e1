"""Action selection: rule lists and constraints. This package contains no learning."""
