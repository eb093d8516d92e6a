"""`sapwood init`: write and prove a task file."""
