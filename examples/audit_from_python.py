"""Audit a deployed model's scores from frames, then add the next half-year."""

import polars as pl

import fairdrift
from fairdrift.data.hospitals import hospital_network

# A frame for each site. Yours may be pandas frames, or paths.
sites = hospital_network(drifting=["north"])
early = pl.col("discharged").dt.month() < 7

run = fairdrift.audit(
    {site: stays.filter(early) for site, stays in sites.items()},
    target="readmitted",
    prediction="risk_score",
    threshold=0.5,
    group="language",
    time="discharged",
    period="month",
    out="audit-example",
    report=False,  # the update below writes it
)
run = fairdrift.update(run, {site: stays.filter(~early) for site, stays in sites.items()})

for group, rates in run.summary["groups"].items():
    caught = rates["true_positive_rate"]
    print(f"{group}: {caught['value']:.0%} caught ({caught['low']:.0%} to {caught['high']:.0%})")
for alarm in run.summary["alarms"]:
    if alarm["kind"] == "group":
        print(f"{alarm['group']} drifted at {alarm['client']}, since {alarm['since']}")
print(f"Report: {run.path / 'report.html'}")
