"""The executor for models that can't call tools, and the reading of its replies."""
