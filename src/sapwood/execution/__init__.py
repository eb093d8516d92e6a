"""Workspaces, the sandbox, and running and parsing evaluators."""
