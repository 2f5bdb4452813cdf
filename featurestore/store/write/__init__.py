"""Modification of a store. Every change goes through transaction.py."""
