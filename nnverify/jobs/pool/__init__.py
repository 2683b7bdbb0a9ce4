"""Runs many verifications on warm workers, for batches and gates."""
