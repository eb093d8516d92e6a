"""The one way from a sandboxed command to a model's server, which keeps the real key outside."""
