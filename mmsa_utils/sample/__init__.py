"""The synthetic posts that the demo and the notebooks run on."""
