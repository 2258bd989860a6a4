"""Immutable models that simulate, predict and convert. They know no estimator."""
