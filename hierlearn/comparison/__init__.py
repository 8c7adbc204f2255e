"""Questions that take several models: criteria, `compare`, term tests and design analysis."""
