"""Fusion networks, trained for all folds at once."""
