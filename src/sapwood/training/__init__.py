"""From environments and runs to skills and a better model."""
