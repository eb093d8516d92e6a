"""`sapwood clean`: free disk space."""
