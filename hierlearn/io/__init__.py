"""A fit outside hierlearn: the saved file with its migrations, and ArviZ's DataTree."""
