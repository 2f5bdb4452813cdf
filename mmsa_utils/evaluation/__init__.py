"""Experiments, their results and their statistics."""
