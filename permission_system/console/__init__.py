"""What a person sees in a terminal: prompts of every kind, forms, and the live inbox.

A `dialog` or the `live` inbox opens a `view`, which draws one of the `cards` and feeds keys to one of the `flows`.
"""
