"""Layers that compute only the selected rows."""
