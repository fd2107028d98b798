"""The contract between permission-system and its plugins."""
