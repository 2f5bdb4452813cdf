"""Operations on whole stores: merge, subset, export, verify, and add labels or embeddings."""
