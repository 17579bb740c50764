"""Tells why a reply came out as it did. None of it runs unless a request asks."""
