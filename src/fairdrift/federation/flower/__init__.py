"""Sites on hosts of their own, reached through Flower. docs/deployment.md is the guide."""
