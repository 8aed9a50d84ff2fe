"""Settings, presets, the fold and the run folder."""
