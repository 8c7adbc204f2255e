"""From training rows and options to a specification. Every default prior is chosen here."""
