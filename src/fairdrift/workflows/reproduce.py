"""Make a paper's tables and figures, with its published values beside ours."""

from collections.abc import Callable, Sequence
from pathlib import Path

from fairdrift.core.errors import unknown_name
from fairdrift.core.progress import Progress, silent
from fairdrift.core.registry import find
from fairdrift.federation.local import worker_count
from fairdrift.report.section import counted
from fairdrift.workflows.batch import Batch
from fairdrift.workflows.papers.lab import Lab
from fairdrift.workflows.sweep import Results, conclude

PAPERS = {
    "group-drift": "fairdrift.workflows.papers.group_drift",
    "streams": "fairdrift.workflows.papers.streams",
    "selection": "fairdrift.workflows.papers.selection",
}


def reproduce(
    paper: str,
    *,
    out: str | Path,
    quick: bool = False,
    only: Sequence[str] = (),
    seed: int = 0,
    resume: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
    announce: Callable[[str], None] = print,
) -> Results:
    """`only` names some of the paper's studies. `announce` is told the expected time first."""
    module = find("paper", paper, PAPERS)
    names = [only] if isinstance(only, str) else list(only or module.STUDIES)
    for name in set(names) - module.STUDIES.keys():
        raise unknown_name("study", name, module.STUDIES)
    studies, lab = [module.STUDIES[name] for name in dict.fromkeys(names)], Lab(seed)
    for study in studies:
        study(lab)
    granted = {key: wish for key, wish in lab.wishes.items() if wish.quick or not quick}
    batch = Batch(out, [wish.job for wish in granted.values()])
    scope = f"The studies: {', '.join(names)}."
    if quick:
        scope += (
            f" --quick runs only {module.QUICK}: {len(granted):,} of {len(lab.wishes):,} runs."
            " The rest is shown as not run."
        )
    with batch.claimed(resume):
        seconds = {wish.job.name: wish.seconds for wish in granted.values()}
        waiting, cores = batch.waiting(), worker_count(jobs)
        expected = _duration(sum(seconds[job.name] for job in waiting) / cores)
        announce(
            f"{scope}\n{counted(len(waiting), 'run')} to make. "
            f"Expected time: about {expected} on {counted(cores, 'core')}."
        )
        batch.execute(jobs, scheduler, progress)
        lab.batch, lab.granted = batch, set(granted)
        sections = [section for study in studies for section in study(lab)]
        return conclude(batch, list(batch.jobs.values()), module.TITLE, scope, sections)


def _duration(seconds: float) -> str:
    minutes = max(1, round(seconds / 60))
    return counted(minutes, "minute") if minutes < 120 else counted(round(minutes / 60), "hour")
