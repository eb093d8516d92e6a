"""A small process, apart from the harness, that starts commands and sees each one to its end.

For each command it forks a monitor, which forks the command in turn and holds it to its limits. The supervisor
outlives a killed harness just long enough to end the commands and delete their private folders. It runs without
site-packages, so these modules import only the standard library and each other.
"""
