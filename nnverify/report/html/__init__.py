"""Self-contained HTML pages. Only `file` may be imported without the `report` extra."""
