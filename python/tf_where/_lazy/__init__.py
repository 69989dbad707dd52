"""Functions that compute only what is selected. They are built on the other ops."""
