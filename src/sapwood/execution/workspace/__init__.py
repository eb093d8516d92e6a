"""Folders that hold a commit's files, and what may go into and out of them."""
