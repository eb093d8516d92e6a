"""The machines that commands run on: this one, or the nodes of a Ray cluster."""
