"""The drift test: which group changed, where and since when, from summaries alone.

Each site is compared with its own past. docs/auto.md gives the reasoning and the measured rates.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Literal

import numpy as np

from fairdrift.core.codec import Array
from fairdrift.metrics.evidence import Tally, grown, rise
from fairdrift.metrics.shifts import (
    HINT,
    LEVELS,
    WITHIN_LABEL,
    directions,
    histograms,
    label_evidence,
    loss_evidence,
    singled_out,
)
from fairdrift.metrics.summary import Summary

FALSE_ALARM_RATE = 0.05  # of any alarm in the federation, within `Watch.horizon` steps
SHARES = {"group": 0.6, "pooled": 0.1, "all-groups": 0.15, "base-rate": 0.15}
OLDEST_START = 256


@dataclass(frozen=True)
class Finding:
    """The fields of an `Alarm`."""

    kind: Literal["group", "all-groups", "base-rate"]
    client: str
    group: str | None
    since: int


@dataclass
class Watch:
    """The test's state, which the codec can write."""

    errors_only: bool = False  # read the decisions, where the scores are not probabilities
    horizon: int = 12
    open: dict[str, dict[str, int]] = field(default_factory=dict)  # site, group: drifted since
    suspicion: dict[str, dict[str, float]] = field(default_factory=dict)  # the step's deviates

    sites: dict[str, int] = field(default_factory=dict)  # positions in the arrays
    groups: dict[str, int] = field(default_factory=dict)
    starts: dict[int, int] = field(default_factory=dict)  # the nth step seen: its index
    past: Array = field(default_factory=lambda: np.zeros((0, 0, 0, 2, LEVELS), np.int64))
    past_labels: Array = field(default_factory=lambda: np.zeros((0, 0, 0), np.int64))
    losses: Tally = field(default_factory=lambda: Tally.empty(2, 0, 0))  # by site and group
    labels: Tally = field(default_factory=lambda: Tally.empty(1, 0))  # by site


def observe(watch: Watch, step: int, summaries: Mapping[str, Summary]) -> list[Finding]:
    """Test a step against each site's past, then add it to that past. Changes `watch` in place.

    After an alarm the past starts afresh, so a lasting change is reported once.
    """
    watch.suspicion = {}
    if not any(summary.rows.any() for summary in summaries.values()):
        return []
    new = _laid_out(watch, summaries)
    kept = _open_start(watch, step)
    watch.losses.add(loss_evidence(watch.past, new), _labels(watch.past).sum(axis=2), kept)
    watch.past += new
    tested = _labels(new).any(axis=2) & (watch.losses.rows_before[-1] > 0)

    findings = _groups_at_a_site(watch, new, tested)
    findings += _whole_sites(watch, new, tested)
    findings += _groups_everywhere(watch, new, tested)
    for finding in findings:
        if finding.group is not None:
            watch.open.setdefault(finding.client, {}).setdefault(finding.group, finding.since)
            watch.past_labels[watch.sites[finding.client], watch.groups[finding.group]] = 0
    _recoveries(watch, new, tested)
    findings += _base_rates(watch, _labels(new), kept)
    return sorted(findings, key=lambda found: (found.client, found.kind, found.group or ""))


def rebase(watch: Watch, summaries: Mapping[str, Summary]) -> None:
    """Make these summaries the whole past of their sites, whose next rows another model scores."""
    if summaries:
        new = _laid_out(watch, summaries)
        cells = np.zeros(new.shape[:2], bool)
        cells[[watch.sites[site] for site in summaries]] = True
        _restart(watch, new, cells)


def _laid_out(watch: Watch, summaries: Mapping[str, Summary]) -> Array:
    """The summaries in the shape of the past, which grows to take new sites and groups."""
    for site in sorted(summaries):
        watch.sites.setdefault(site, len(watch.sites))
        for group in summaries[site].groups:
            watch.groups.setdefault(group, len(watch.groups))
    classes = next(iter(summaries.values())).rows.shape[1]
    shape = (len(watch.sites), len(watch.groups), classes)
    if shape != watch.past_labels.shape:
        watch.past, watch.past_labels = grown(watch.past, shape), grown(watch.past_labels, shape)
    new = np.zeros_like(watch.past)
    for site, summary in summaries.items():
        groups = [watch.groups[group] for group in summary.groups]
        new[watch.sites[site], groups] = histograms(summary, watch.errors_only)
    return new


def _labels(counts: Array) -> Array:
    return np.asarray(counts[..., 0, :].sum(axis=-1))


def _open_start(watch: Watch, step: int) -> list[int]:
    """Let a change begin at `step`. Gives the earlier starts to keep, which thin out with age."""
    now = max(watch.starts, default=-1) + 1
    kept = {
        position: nth
        for position, nth in enumerate(watch.starts)
        if now - nth <= OLDEST_START and nth % (1 << max((now - nth).bit_length() - 3, 0)) == 0
    }
    watch.starts = {nth: watch.starts[nth] for nth in kept.values()} | {now: step}
    return list(kept)


def _limit(watch: Watch, kind: str, tests: float) -> float:
    """Bonferroni's bound over steps and tests. The starts overlap, and count as their root."""
    looks = watch.horizon * max(tests, 1) * len(watch.starts) ** 0.5
    return -NormalDist().inv_cdf(FALSE_ALARM_RATE * SHARES[kind] / looks)


def _since(watch: Watch, deviates: Array) -> int:
    """The latest start that explains the change about as well as any."""
    return list(watch.starts.values())[np.flatnonzero(deviates >= 0.9 * deviates.max())[-1]]


def _restart(watch: Watch, new: Array, cells: Array) -> None:
    watch.past[cells] = new[cells]
    watch.losses.clear(cells)


def _groups_at_a_site(watch: Watch, new: Array, tested: Array) -> list[Finding]:
    by_direction = singled_out(watch.losses.sums)
    best = by_direction.max(axis=(0, 3))
    sites, groups = list(watch.sites), list(watch.groups)
    for site, group in np.argwhere(tested & (best > 0)).tolist():
        watch.suspicion.setdefault(sites[site], {})[groups[group]] = float(best[site, group])
    found = tested & (best > _limit(watch, "group", tested.sum() * by_direction.shape[-1] ** 0.5))
    findings = []
    for site, group in np.argwhere(found):
        own = directions(watch.losses.sums[:, :, site, group, WITHIN_LABEL])
        since = _since(watch, rise(own)[:, by_direction[:, site, group].max(axis=0).argmax()])
        findings.append(Finding("group", sites[site], groups[group], since))
    _restart(watch, new, found)
    return findings


def _whole_sites(watch: Watch, new: Array, tested: Array) -> list[Finding]:
    """A site's loss rose, and no one group seems to be the cause."""
    within = watch.losses.sums[..., WITHIN_LABEL, :].sum(axis=-1)
    whole = within.sum(axis=3)
    deviates = rise(whole)
    present = tested.any(axis=1)
    found = present & (deviates.max(axis=0) > _limit(watch, "all-groups", present.sum()))
    for site in np.flatnonzero(found):
        start = deviates[:, site].argmax()
        apart = singled_out(watch.losses.sums[:, start, site]).max(axis=-1)
        rest = whole[:, start, site] - within[:, start, site, apart.argmax()]
        found[site] = apart.max() < HINT or rise(rest) > HINT
    _restart(watch, new, found[:, None] & _labels(new).any(axis=2))
    sites = list(watch.sites)
    return [
        Finding("all-groups", sites[site], None, _since(watch, deviates[:, site]))
        for site in np.flatnonzero(found)
    ]


def _groups_everywhere(watch: Watch, new: Array, tested: Array) -> list[Finding]:
    """A drift too faint for any one site to show. It is laid to the sites that show it most."""
    deviates = singled_out(watch.losses.sums.sum(axis=2))
    shared = tested.sum(axis=0) > 1
    limit = _limit(watch, "pooled", shared.sum() * deviates.shape[-1] ** 0.5)
    found = shared & (deviates.max(axis=(0, 2)) > limit)
    sites, groups, findings = list(watch.sites), list(watch.groups), []
    for group in np.flatnonzero(found):
        start, direction = np.unravel_index(deviates[:, group].argmax(), deviates[:, group].shape)
        own = singled_out(watch.losses.sums[:, start])[:, group, direction]
        since = list(watch.starts.values())[start]
        named = np.flatnonzero(own > np.clip(own.max() / 2, 0, HINT))
        findings += [Finding("group", sites[site], groups[group], since) for site in named]
    _restart(watch, new, tested & found)
    return findings


def _recoveries(watch: Watch, new: Array, tested: Array) -> None:
    """Close the alarm of a group whose loss has fallen again, so that a relapse shows."""
    fall = rise(watch.losses.sums[..., WITHIN_LABEL, :].sum(axis=-1), -1).max(axis=0)
    drifted = np.zeros_like(tested)
    for site, groups in watch.open.items():
        drifted[watch.sites[site], [watch.groups[group] for group in groups]] = True
    better = tested & drifted & (fall > _limit(watch, "group", drifted.sum()))
    _restart(watch, new, better)
    watch.past_labels[better] = 0
    sites, names = list(watch.sites), list(watch.groups)
    for site, group in np.argwhere(better):
        del watch.open[sites[site]][names[group]]
    watch.open = {site: groups for site, groups in watch.open.items() if groups}


def _base_rates(watch: Watch, new: Array, kept: list[int]) -> list[Finding]:
    old_rows = watch.past_labels.sum(axis=(1, 2))
    watch.labels.add(label_evidence(watch.past_labels, new), old_rows, kept)
    watch.past_labels += new
    deviates = np.maximum(rise(watch.labels.sums), rise(watch.labels.sums, -1)).max(axis=-1)
    tested = new.any(axis=(1, 2)) & (old_rows > 0)
    ways = 2 if new.shape[2] == 2 else 2 * new.shape[2]
    found = tested & (deviates.max(axis=0) > _limit(watch, "base-rate", tested.sum() * ways))
    watch.past_labels[found] = new[found]
    watch.labels.clear(found)
    sites = list(watch.sites)
    return [
        Finding("base-rate", sites[site], None, _since(watch, deviates[:, site]))
        for site in np.flatnonzero(found)
    ]
