"""Finds out and tells what `fuse` did to a model."""
