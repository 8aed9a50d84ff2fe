"""Rows, and where they come from: files, encodings, datasets, splits and scenarios."""
