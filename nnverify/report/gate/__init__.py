"""What a gate has found: as JSON, JUnit XML, Markdown, counterexamples and terminal output."""
