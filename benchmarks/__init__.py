"""Timings beside the peers, Monte Carlo checks and scores on real records."""
