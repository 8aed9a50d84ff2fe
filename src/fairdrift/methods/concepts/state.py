"""What the server keeps: one network, a correction for each concept, and who holds which."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from fairdrift.core.codec import Array
from fairdrift.metrics.drift import Watch
from fairdrift.models.base import Params


@dataclass
class Concept:
    correction: Array  # added to the shared network's last layer
    groups: list[str]  # those whose drift gave rise to it


@dataclass
class Lesson:
    """A step's rows at one site."""

    step: int
    concept: int
    rows: int


@dataclass
class Trouble:
    """A group's drift at a site, until its loss is seen to come down."""

    since: int
    found: int
    target: float  # halfway back from the loss at the alarm to the usual one
    corrected: bool = False


@dataclass
class Site:
    concept: int
    lessons: list[Lesson] = field(default_factory=list)  # oldest first
    monitor: str | None = None  # the frozen model under which the drift test sees this site
    just_changed: bool = False  # so its monitor has the wrong concept
    usual: dict[str, float] = field(default_factory=dict)  # each group's loss, lately
    troubles: dict[str, Trouble] = field(default_factory=dict)

    def recovered(self, losses: dict[str, float]) -> list[str]:
        return [
            group
            for group, trouble in self.troubles.items()
            if group in losses and losses[group] < trouble.target
        ]


@dataclass
class Concepts:
    shared: Params
    balance: float  # the strength of balancing, which falls when it does harm
    after_head: int = 0  # parameters past the last layer. New inputs move only its start
    concepts: dict[int, Concept] = field(default_factory=dict)  # empty before the first fit
    next_id: int = 0
    sites: dict[str, Site] = field(default_factory=dict)
    monitors: dict[str, Params] = field(default_factory=dict)
    watch: Watch = field(default_factory=Watch)
    boosts: dict[str, float] = field(default_factory=dict)
    pace: float = 1.0  # the share of the full budget that the first fit had a use for

    @property
    def corrections(self) -> dict[int, Array]:
        return {number: concept.correction for number, concept in self.concepts.items()}

    @property
    def contested(self) -> list[str]:
        """The groups on which the concepts differ."""
        return sorted({group for concept in self.concepts.values() for group in concept.groups})

    def concept_of(self, client: str) -> int:
        """A new site gets the concept that most sites hold."""
        if client in self.sites:
            return self.sites[client].concept
        held = Counter(site.concept for site in self.sites.values())
        return max(self.concepts, key=held.__getitem__, default=0)

    def params_of(self, client: str) -> Params:
        concept = self.concepts.get(self.concept_of(client))
        if concept is None or not concept.correction.any():
            return self.shared
        params, stop = self.shared.copy(), len(self.shared) - self.after_head
        params[stop - len(concept.correction) : stop] += concept.correction
        return params

    def add(self, concept: Concept) -> int:
        self.concepts[self.next_id] = concept
        self.next_id += 1
        return self.next_id - 1

    def move(self, client: str, concept: int, since: int) -> None:
        site = self.sites[client]
        site.concept = concept
        for lesson in site.lessons:
            if lesson.step >= since:
                lesson.concept = concept

    def unite(self, *pair: int) -> int:
        """Replace concepts by their mean, weighted by the rows that the sites still have."""
        lessons = [lesson for site in self.sites.values() for lesson in site.lessons]
        rows = [1 + sum(each.rows for each in lessons if each.concept == old) for old in pair]
        parts = [self.concepts.pop(old) for old in pair]
        mean = np.average([part.correction for part in parts], axis=0, weights=rows)
        groups = sorted({group for part in parts for group in part.groups})
        new = self.add(Concept(mean.astype(np.float32), groups))
        holders: list[Site | Lesson] = [*self.sites.values(), *lessons]
        for holder in holders:
            if holder.concept in pair:
                holder.concept = new
        return new

    def freeze(self, client: str, label: str) -> None:
        """Make the client's present model its monitor. `label` names the shared network's state."""
        site = self.sites[client]
        site.monitor = f"{label}/{site.concept}"
        if site.monitor not in self.monitors:
            self.monitors[site.monitor] = self.params_of(client)

    def forget_before(self, step: int) -> None:
        """Drop older lessons, then the concepts and monitors that nothing refers to."""
        sites = self.sites.values()
        for site in sites:
            site.lessons = [lesson for lesson in site.lessons if lesson.step >= step]
        used = {site.concept for site in sites}
        used |= {lesson.concept for site in sites for lesson in site.lessons}
        self.concepts = {number: own for number, own in self.concepts.items() if number in used}
        watching = {site.monitor for site in sites}
        self.monitors = {key: own for key, own in self.monitors.items() if key in watching}
