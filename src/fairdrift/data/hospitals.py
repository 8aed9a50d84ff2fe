"""A generated hospital network, for the demo and for tests with a known truth. No row is real."""

from collections.abc import Collection

import numpy as np
import polars as pl

from fairdrift.core.randomness import keyed_rng

SITES = ("north", "south", "east", "west", "central")
MINORITY, MAJORITY = "Portuguese", "English"
WARDS = ("medicine", "surgery", "cardiology", "geriatrics")
WARD_RISKS = np.array([0.0, -0.5, 0.4, 0.5])
FIRST_MONTH = np.datetime64("2025-01")


def hospital_network(
    seed: int = 0,
    *,
    rows: int = 1_000,
    months: int = 12,
    sites: Collection[str] = SITES,
    drifting: Collection[str] = (),
    drift_from: int = 7,
) -> dict[str, pl.DataFrame]:
    """Each site's stays, `rows` a month, with the score of a model that is already in use.

    Sites differ, readmission follows the seasons, and the patients grow older through the year.
    At the `drifting` sites, from the month `drift_from` on, the risk factors of the tenth of the
    patients who speak Portuguese work the other way round.
    """
    return {
        site: _stays(
            keyed_rng(seed, "hospital", site),
            site,
            rows,
            months,
            drift_from - 1 if site in drifting else months,
        )
        for site in sites
    }


def _stays(
    rng: np.random.Generator, site: str, rows: int, months: int, steady: int
) -> pl.DataFrame:
    size, month = rows * months, np.arange(months).repeat(rows)
    older, sicker, riskier = rng.normal(0, [4, 0.2, 0.3])
    minority = rng.random(size) < 0.1
    age = rng.normal(60 + older + 0.4 * month, 15).clip(18, 99).round()
    ward = rng.choice(len(WARDS), size, p=rng.dirichlet([12, 8, 5, 5]))
    earlier = rng.poisson(np.exp(sicker), size)
    days = np.ceil(rng.lognormal(1.2, 0.6, size))
    creatinine = rng.lognormal(sicker / 2, 0.35, size).round(2)
    risk = (
        0.05 * (age - 62)
        + 0.9 * (earlier - 1)
        + 1.1 * np.log(days / 4)
        + 2.2 * np.log(creatinine)
        + WARD_RISKS[ward]
    )
    true_risk = np.where(minority & (month >= steady), -risk, risk)
    winter = 0.25 * np.cos(2 * np.pi * month / 12)
    readmitted = rng.logistic(size=size) < true_risk + riskier + winter - 1
    score = 1 / (1 + np.exp(1 - risk - rng.normal(0, 0.4, size)))
    return pl.DataFrame(
        {
            "stay_id": f"{site[:1].upper()}-" + pl.int_range(size, eager=True).cast(pl.String),
            "discharged": (FIRST_MONTH + month).astype("M8[D]") + rng.integers(28, size=size),
            "language": pl.Series([MAJORITY, MINORITY]).gather(minority.astype(int)),
            "age": age.astype(int),
            "ward": pl.Series(WARDS).gather(ward),
            "earlier_stays": earlier,
            "days_in_hospital": days.astype(int),
            "creatinine": pl.Series(np.where(rng.random(size) < 0.05, np.nan, creatinine)).fill_nan(
                None
            ),
            "risk_score": score.round(3),
            "readmitted": pl.Series(["no", "yes"]).gather(readmitted.astype(int)),
        }
    ).sort("discharged", maintain_order=True)
