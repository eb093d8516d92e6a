"""Tasks to learn from: compiling and admitting them."""
