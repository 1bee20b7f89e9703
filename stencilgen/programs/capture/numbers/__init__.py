"""Captures arithmetic on numbers (scalars.py), by the formulas that arrays use too (operations.py)."""
