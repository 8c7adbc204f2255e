"""Questions to put to a fit: means, contrasts, hypotheses and simulated data."""
