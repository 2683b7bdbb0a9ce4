"""Sound bounds on a network's values over a box."""
