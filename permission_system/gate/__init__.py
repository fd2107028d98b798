"""A call, how it is judged without a person, and how its decision is recorded."""
