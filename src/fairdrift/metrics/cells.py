"""The FairFedDrift paper's metrics, for each (client, step) cell. A ratio of 1 is fair."""

import polars as pl

CELL = ["client", "step"]
CELL_METRICS = ("aeq", "oeq", "opp", "accuracy", "worst_group_accuracy", "loss_disparity")


def _share(part: pl.Expr, whole: pl.Expr) -> pl.Expr:
    return pl.when(whole > 0).then(part / whole)


def _ratio(rate: str) -> pl.Expr:
    """The smallest group's rate over the largest. Undefined for one group, and for 0/0."""
    rates = pl.col(rate)
    return pl.when(rates.count() > 1).then(_share(rates.min(), rates.max()))


def cell_metrics(counts: pl.DataFrame, *, disjoint_classes: bool = False) -> pl.DataFrame:
    """A row for each cell of a table of summaries, with the columns `CELL_METRICS`."""
    rows, correct = pl.col("rows"), pl.col("correct")
    by_group = counts.group_by(*CELL, "group", maintain_order=True).agg(
        rows.sum(),
        correct.sum(),
        accuracy=correct.sum() / rows.sum(),
        loss=pl.sum("loss") / rows.sum(),
    )
    cells = by_group.group_by(CELL, maintain_order=True).agg(
        aeq=_ratio("accuracy"),
        accuracy=correct.sum() / rows.sum(),
        worst_group_accuracy=pl.min("accuracy"),
        loss_disparity=pl.when(pl.len() > 1).then(pl.max("loss") - pl.min("loss")),
    )
    ratios = {"oeq": _ratio("recall"), "opp": _ratio("precision")}
    by_class = counts.with_columns(recall=_share(correct, rows))
    if disjoint_classes:
        # A class belongs to one group, but rows of any group may be predicted to have it.
        predicted = pl.col("predicted").sum().over(*CELL, "label")
        classes = (
            by_class.with_columns(precision=_share(correct, predicted))
            .filter(rows > 0)
            .group_by(*CELL, "group", maintain_order=True)
            .agg(pl.mean("recall", "precision"))
            .group_by(CELL)
            .agg(**ratios)
        )
    else:
        classes = (
            by_class.with_columns(precision=_share(correct, pl.col("predicted")))
            .group_by(*CELL, "label", maintain_order=True)
            .agg(**ratios)
            .group_by(CELL)
            .agg(pl.mean("oeq", "opp"))
        )
    return cells.join(classes, on=CELL, how="left", maintain_order="left")


def mean_over_cells(cells: pl.DataFrame) -> dict[str, float | None]:
    """Means over the cells where each is defined. The disparity is also summed over steps."""
    by_step = cells.group_by("step", maintain_order=True).agg(pl.mean("loss_disparity"))
    disparities = by_step["loss_disparity"].drop_nulls()
    means = cells.select(pl.mean(*CELL_METRICS)).row(0, named=True)
    return {**means, "cumulative_loss_disparity": disparities.sum() if len(disparities) else None}
