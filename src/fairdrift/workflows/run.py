"""Run one method on a preset, or on your own arrays."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fairdrift.core.errors import UserError
from fairdrift.core.progress import Progress, silent
from fairdrift.runs.clock import time_rounds
from fairdrift.runs.folder import RunFolder
from fairdrift.runs.presets.arrays import Arrays, array_task
from fairdrift.runs.presets.base import Problem, Task
from fairdrift.runs.results import Run
from fairdrift.runs.settings import Settings, resolve, resolve_preset
from fairdrift.runs.simulation import simulate
from fairdrift.workflows.report import publish


def run(
    preset: str | Path,
    *,
    out: str | Path,
    resume: bool = False,
    jobs: int | None = None,
    report: bool = True,
    progress: Progress = silent,
    **settings: Any,
) -> Run:
    """Run a preset, or a TOML file that names one. Other keywords are settings, as for --set."""
    folder = RunFolder(out)
    stored = folder.config() if resume and folder.has_run else {}
    resolved = resolve_preset(preset, settings, stored)

    def task() -> Task:
        return resolved.problem.build(resolved.choices.seed, resolved.training)

    return _execute(resolved, task, folder, resume, jobs, report, progress)


def run_arrays(
    clients: Arrays,
    *,
    out: str | Path,
    concepts: Mapping[Any, Sequence[int]] | None = None,
    resume: bool = False,
    jobs: int | None = None,
    report: bool = True,
    progress: Progress = silent,
    **settings: Any,
) -> Run:
    """Run on `{client: [(x, y, group) for each step]}`. `model` may be a torch factory."""
    resolved = resolve(Problem, {"preset": "arrays", **settings})

    def task() -> Task:
        return array_task(clients, concepts, resolved.training)

    return _execute(resolved, task, RunFolder(out), resume, jobs, report, progress)


def _execute(
    settings: Settings[Any],
    build_task: Callable[[], Task],
    folder: RunFolder,
    resume: bool,
    jobs: int | None,
    report: bool,
    progress: Progress,
) -> Run:
    _check(folder, settings, resume)  # at once, and before anything is written
    task = build_task()
    with folder.locked():
        _check(folder, settings, resume)  # another run may have come while the data loaded
        try:
            if settings.scheduling.clock_only:
                time_rounds(settings, task, folder)
            else:
                simulate(settings, task, folder, jobs, progress)
        except UserError:
            folder.discard_unstarted()
            raise
        finished = publish(folder.path, report=report)
        folder.drop_table("scored")  # scored.parquet holds it all, and no step will follow
        return finished


def _check(folder: RunFolder, settings: Settings[Any], resume: bool) -> None:
    if not (resume and folder.has_run):
        folder.require_empty("Continue it with --resume, or choose another --out.")
        return
    stored = folder.config()
    for key, value in settings.flat().items():
        if stored.get(key, value) != value:
            raise UserError(
                f"{folder.path} was started with {key}={stored[key]}, not {value}. "
                "Resume it with the same settings, or choose another --out."
            )
