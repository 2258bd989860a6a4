"""Records, time grids, and their preparation for estimators."""
