"""What --verbose turns on."""

import logging

from sapwood.views.terminal.text import harmless


class HarmlessFormatter(logging.Formatter):
    """A record may quote what a model or a repository wrote."""

    def format(self, record: logging.LogRecord) -> str:
        return harmless(super().format(record))


def log_to_stderr() -> None:
    """Only Sapwood's records: those of libraries can hold whole requests, with their keys."""
    handler = logging.StreamHandler()
    handler.setFormatter(HarmlessFormatter("%(asctime)s.%(msecs)03d %(name)s: %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("sapwood")
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    # A library may give the root logger a handler, which would print each record again, and unfiltered.
    logger.propagate = False
