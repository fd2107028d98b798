"""Storage: the durable record of sessions, entries and grants. `states` explains how its parts fit together."""
