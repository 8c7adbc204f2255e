"""A family's graphs on any rows and all draws, a chunk of rows at a time."""
