"""What is particular to each family of keras-hub."""
