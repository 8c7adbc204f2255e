"""From a formula and a table to frozen arrays and integer group codes."""
