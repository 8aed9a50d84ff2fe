"""The parts of the method `auto`, for steps. docs/auto.md explains how they fit together."""
