"""Threads, waits and locks."""
