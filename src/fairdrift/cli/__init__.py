"""Thin commands: parse, call a workflow, print. Workflows are imported only when called."""
