"""The commands for users' own tables."""

import typer

commands = typer.Typer()
