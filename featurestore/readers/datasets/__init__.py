"""Parsers for the directory layouts of published data sets."""
