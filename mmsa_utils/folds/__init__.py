"""Selection of the rows to train and test on."""
