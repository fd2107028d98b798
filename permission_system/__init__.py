"""A permission gate and event bus for AI agents."""
