"""The command line: one file a command, named in `main.COMMANDS`. Each parses, calls the API, and prints."""
