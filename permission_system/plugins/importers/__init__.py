"""Converts other products' permission settings into a policy. Whatever changes its meaning on the way gets a note."""
