"""Speed and memory against other libraries. Run `make bench`."""
