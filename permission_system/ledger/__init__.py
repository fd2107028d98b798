"""The durable record of everything pending or granted, and the one fence around it."""
