"""UCI Adult, as the publisher's two files hold it."""

import polars as pl

from fairdrift.data.sources import fetch

COLUMNS = (
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status"),
    *("occupation", "relationship", "race", "sex", "capital-gain", "capital-loss"),
    *("hours-per-week", "native-country", "income"),
)


def load_adult() -> pl.DataFrame:
    """All 48,842 rows. `?` stays a category, and `income` is `<=50K` or `>50K`."""
    folder = fetch("adult")
    text = b"".join((folder / name).read_bytes() for name in ("adult.data", "adult.test"))
    table = pl.read_csv(
        text.replace(b", ", b","), has_header=False, new_columns=COLUMNS, comment_prefix="|"
    )
    return table.drop_nulls("income").with_columns(pl.col("income").str.strip_suffix("."))
