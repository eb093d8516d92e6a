"""`sapwood compare`: run several arms over tasks and seeds."""
