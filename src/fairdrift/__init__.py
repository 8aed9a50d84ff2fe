"""Federated learning that stays fair when the world changes."""
