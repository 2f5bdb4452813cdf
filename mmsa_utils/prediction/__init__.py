"""Saved models, and their predictions and explanations for unlabeled posts."""
