"""Identify many plants at once."""
