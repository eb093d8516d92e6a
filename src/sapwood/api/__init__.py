"""The Python API, which the command line calls: one file a command, named in `sapwood/__init__.py`.

A file loads when its function is first used, and what is slow to import waits until it is needed.
"""
