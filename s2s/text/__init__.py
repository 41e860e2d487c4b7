"""Written text on its way to being spoken. Pure."""
