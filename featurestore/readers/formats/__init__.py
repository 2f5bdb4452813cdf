"""Parsers from file bytes to a table."""
