"""Running across real sites, on Flower: setting up, the hosts' services, jobs and a rehearsal."""
