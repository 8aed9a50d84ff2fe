"""The commands for real sites."""

import typer

commands = typer.Typer(help="Run across real sites, on Flower.", no_args_is_help=True)
