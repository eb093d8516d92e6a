"""Whether a candidate merges, and what gain may be claimed. See docs/gate.md."""
