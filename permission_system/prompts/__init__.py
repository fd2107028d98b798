"""Questions on which an agent waits for a person, and the grants that answers leave."""
