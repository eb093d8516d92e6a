"""The researcher: it answers a question from the sources that the user named, with checked quotations."""
