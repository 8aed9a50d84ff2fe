"""What every layer shares: errors, keyed randomness, options, look-up by name and the codec."""
