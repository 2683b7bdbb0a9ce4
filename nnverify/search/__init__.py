"""The one branch-and-bound loop."""
