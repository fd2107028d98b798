"""Turns, and the tickets and Stops that reach them."""
