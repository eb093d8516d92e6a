"""Models as a service: requests, their prices, conversations and tools. It knows nothing of the roles."""
