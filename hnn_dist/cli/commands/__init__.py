"""One module for each command: read, call the public API, write."""
