"""Scripts that build and check the project. They are not installed."""
