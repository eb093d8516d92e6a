"""From runs to training data."""
