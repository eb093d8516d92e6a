"""The work of each command that is not the loop."""
