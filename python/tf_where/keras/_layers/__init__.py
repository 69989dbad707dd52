"""The kinds of layer that run on the kernels, whatever model they are in."""
