"""Predictions over time: aggregation by post, class fractions per period, and the HTML brief."""
