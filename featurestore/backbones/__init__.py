"""Pretrained models that convert an image or a text to an embedding. Start at registry.py."""
