"""Auditing, training and updating on users' own tables: the coordinator's half."""
