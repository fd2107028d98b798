"""Forms that plugins publish and people submit."""
