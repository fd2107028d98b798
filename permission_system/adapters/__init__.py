"""One module for each agent framework. They only translate: the session decides."""
