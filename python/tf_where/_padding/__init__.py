"""Finds the tokens that a traced computation never reads, and computes it without them."""
