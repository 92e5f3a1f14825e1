"""Rule induction: from a weighted data set to a short rule list."""
