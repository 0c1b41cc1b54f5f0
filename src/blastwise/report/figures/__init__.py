"""The Matplotlib figures of each kind of result, and their common style."""
