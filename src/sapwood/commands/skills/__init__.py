"""`sapwood skills`: list, build and distil skills."""
