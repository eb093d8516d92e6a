"""A Hugging Face model that runs in this process. Importing this package does not need the `local` extra."""

from sapwood.models.local.model import DEFAULT_MODEL, local_model

__all__ = ["DEFAULT_MODEL", "local_model"]
