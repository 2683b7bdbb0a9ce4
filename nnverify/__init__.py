"""nnverify: proves that no input of a neural network violates a property, or finds one that does."""

__version__ = "0.1.0"
