"""Parsers for the API payloads and exports of social media platforms."""
