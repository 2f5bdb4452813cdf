"""Checksummed reads of a store file, in each format version."""
