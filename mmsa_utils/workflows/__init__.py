"""End-to-end jobs, composed from the lower layers."""
