"""Several tables with keys and dates, read as a typed graph and summarised as of each target's date."""
