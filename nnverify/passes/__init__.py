"""Rewrites that make a problem smaller, and carry its rounding error along."""
