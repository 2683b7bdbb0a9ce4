"""Decision procedures for linear arithmetic."""
