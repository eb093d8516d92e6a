"""What agents are told of the task and the tree."""
