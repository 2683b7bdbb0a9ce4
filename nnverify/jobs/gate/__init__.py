"""A project's checks, all of which must be proved."""
