"""Who trains in a round: the rules, and the clock of the devices."""

SELECTORS = {
    name: f"fairdrift.selection.{path}"
    for name, path in {
        "random": "scores:Random",
        "comp-greedy": "scores:CompGreedy",
        "comm-greedy": "scores:CommGreedy",
        "rbff": "scores:Rbff",
        "rbcsf": "scores:Rbcsf",
        "oort": "oort:Oort",
        "power-of-choice": "power_of_choice:PowerOfChoice",
        "cohort": "cohort:Cohort",
    }.items()
}
