"""Errors, logging, paths, atomic writes, devices and worker pools. Independent of posts."""
