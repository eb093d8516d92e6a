"""A language model in each role."""
