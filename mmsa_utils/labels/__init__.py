"""Classes, the pooling rule, and the encoding of a target column."""
