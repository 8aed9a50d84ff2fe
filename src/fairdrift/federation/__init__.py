"""Clients, the requests they answer, the round and the transports. Knows no method."""
