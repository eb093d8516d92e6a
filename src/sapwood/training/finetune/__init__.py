"""From training data to an adapter."""
