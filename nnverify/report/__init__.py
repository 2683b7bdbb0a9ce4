"""Result files, JSON and terminal output."""
