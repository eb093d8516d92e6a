"""One module for each way of confining a command."""
