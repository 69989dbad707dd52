"""Reductions and softmax over the elements that a mask selects."""
