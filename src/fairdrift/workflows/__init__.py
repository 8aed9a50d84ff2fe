"""One file for each thing that a user does. The package root exports them as the API."""
