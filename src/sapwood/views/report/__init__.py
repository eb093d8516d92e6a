"""A run as a page or as Markdown. The dashboard serves the same page."""
