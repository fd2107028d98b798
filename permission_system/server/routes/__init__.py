"""The endpoints, a module for each capability. Each leaves the fencing to the ledger."""
