"""Built-in environments. They import no learner."""
