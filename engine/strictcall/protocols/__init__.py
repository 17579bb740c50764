"""Each protocol translates its requests to `strictcall.conversation`, and `strictcall.events` back.

`base` says what a protocol provides, and `registry` lists them.
"""
