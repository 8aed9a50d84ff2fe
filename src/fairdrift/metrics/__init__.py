"""Summaries that add up, and the rates, gaps, intervals and tests made from them."""
