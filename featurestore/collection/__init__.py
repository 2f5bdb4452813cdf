"""Searching X and Bluesky, and downloading the images of an export. Start at collect.py."""
