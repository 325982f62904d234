"""One module for each framework's span attributes."""
