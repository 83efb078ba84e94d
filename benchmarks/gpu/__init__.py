"""Every run that needs a GPU. docs/status.md says how to start them."""
