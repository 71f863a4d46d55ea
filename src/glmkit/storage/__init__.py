"""Model files: the format, and an estimate to it and from it. See docs/saving.md."""
