"""Attention that computes only what its masks allow."""
