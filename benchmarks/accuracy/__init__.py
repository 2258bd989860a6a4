"""Monte Carlo checks and scores on real records. Run each with ``python -m``."""
