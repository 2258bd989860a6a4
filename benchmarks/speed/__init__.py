"""Timings beside the peers. Each module has a function ``rows()`` that yields `Row`s."""
