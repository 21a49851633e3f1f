"""One module for each array library that cutile knows by name. Each is imported on first sight of its types."""
