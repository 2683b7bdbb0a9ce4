"""Samples and labels, from the files that people keep them in, laid out as a model's input."""
