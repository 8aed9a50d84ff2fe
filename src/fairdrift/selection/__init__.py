"""Who trains in a round: the rules, and the clock of the devices."""
