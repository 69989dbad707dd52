"""Generates tokens, and computes only those that exist."""
