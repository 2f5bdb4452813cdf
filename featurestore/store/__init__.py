"""The HDF5 feature store. docs/store-format.md describes the file."""
