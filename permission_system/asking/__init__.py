"""Where an ask goes: to a person here, to a parent, or to nobody."""
