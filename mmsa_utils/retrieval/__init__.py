"""Similarity search and near-duplicate detection on stored embeddings."""
