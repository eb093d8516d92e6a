"""Which GPUs this machine has."""

import os
import re
import subprocess
from itertools import takewhile

DEVICE = re.compile(r"\d+|(GPU|MIG)-\S+")


def visible_gpus() -> list[str]:
    listed = os.environ.get(VISIBLE)
    if listed is None:
        try:
            query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
            listed = subprocess.run(query, capture_output=True, text=True, timeout=60, check=True).stdout
        except (OSError, subprocess.SubprocessError):
            return []
    # CUDA too stops at the first entry that is no device, such as -1.
    return list(dict.fromkeys(takewhile(DEVICE.fullmatch, map(str.strip, re.split("[,\n]", listed)))))


VISIBLE = "CUDA_VISIBLE_DEVICES"
