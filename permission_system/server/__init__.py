"""The HTTP API, the inbox page and the hook's resident process. Importing this loads none of them."""
