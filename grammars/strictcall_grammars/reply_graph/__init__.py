"""All of a reply but its JSON: reasoning, text, and the markup around names and values.

A format's patterns become a graph of places. The constraint, the parser and the drafter all step
through that one graph, so they can't disagree.
"""
