"""The immutable data that every other package shares."""
