"""Prompts, forms and grants."""
