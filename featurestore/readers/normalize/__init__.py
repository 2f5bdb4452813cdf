"""Conversion of a parsed table to the posts schema."""
