"""Rebuild a run's page, or compare several runs."""

from pathlib import Path

from fairdrift.core.errors import UserError
from fairdrift.core.files import write_file
from fairdrift.runs.results import Run


def publish(path: Path, *, report: bool = True) -> Run:
    """Write what people read from what a run has committed."""
    run = Run(path)
    run.write_scored()
    run.write_summary()
    if report:
        write_report(run)
    return run


def write_report(*runs: str | Path | Run, out: str | Path | None = None) -> Path:
    """Write one run's report.html, or for several a comparison.html in the current folder."""
    from fairdrift.report.page import comparison_page, run_page

    opened = [run if isinstance(run, Run) else Run(run) for run in runs]
    if not opened:
        raise UserError("Name one or more run folders.")
    alone = len(opened) == 1
    target = Path(out or (opened[0].path / "report.html" if alone else "comparison.html"))
    if target.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out must name an .html file, not {target}.")
    page = run_page(opened[0]) if alone else comparison_page(opened)
    target.parent.mkdir(parents=True, exist_ok=True)
    write_file(target, page)
    return target
