"""The saved file, and the migration of older ones."""
