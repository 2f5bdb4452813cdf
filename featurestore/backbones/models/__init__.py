"""One loader module per model family. All of them except `ngrams` import torch."""
