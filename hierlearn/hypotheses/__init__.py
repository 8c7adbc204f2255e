"""Questions that need models of their own: term tests, individual differences, design analysis."""
