"""Running a task's commands on a commit, and reading the score."""
