"""Puts the hook into a host's settings, takes it out, and checks it."""
