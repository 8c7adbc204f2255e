"""A family's graphs on any rows and all draws, a block of rows at a time."""
