"""`sapwood apply`: put a run's change into the working tree."""
