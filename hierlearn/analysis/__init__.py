"""Questions to one fit: summaries, means, contrasts, hypotheses, scores and simulation."""
