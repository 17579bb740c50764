"""Tools that the server provides itself."""
