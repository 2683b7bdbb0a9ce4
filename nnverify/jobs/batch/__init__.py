"""A list of instances in, a folder of results out."""
