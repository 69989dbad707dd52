"""A fused model's traced steps: its call, its loss and its metrics."""
