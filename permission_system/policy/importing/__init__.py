"""Converts other products' permission settings. What cannot be carried over is listed, and never loosens the result."""
