"""What the product tells others: the bus, the prompt announcement, masking and the audit log."""
