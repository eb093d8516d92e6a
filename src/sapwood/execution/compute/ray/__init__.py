"""Runs commands on the nodes of a Ray cluster. The loop, models, git and the store stay here. See docs/clusters.md."""

import os

# Ray reads these as it is imported. Under `uv run`, it would upload the checkout with its hidden files.
os.environ.update(RAY_ENABLE_UV_RUN_RUNTIME_ENV="0", RAY_USAGE_STATS_ENABLED="0")
