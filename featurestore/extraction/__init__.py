"""Computing embeddings. `batches.iter_batches` runs the models for `extract` and `embed`."""
