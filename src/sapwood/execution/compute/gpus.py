"""Which GPUs this machine has."""

import os
import re
import subprocess
from itertools import takewhile

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
DEVICE = re.compile(r"\d+|(GPU|MIG)-\S+")
QUERY_TIMEOUT_SECONDS = 60


def visible_gpus() -> list[str]:
    listed = os.environ.get(VISIBLE_DEVICES)
    if listed is None:
        listed = _ask_nvidia_smi()
    entries = [entry.strip() for entry in re.split("[,\n]", listed)]
    # CUDA too stops at the first entry that is no device, such as -1.
    devices = takewhile(DEVICE.fullmatch, entries)
    return list(dict.fromkeys(devices))


def _ask_nvidia_smi() -> str:
    """Each GPU's index on a line, or nothing if it can't say."""
    query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, timeout=QUERY_TIMEOUT_SECONDS, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return ""
