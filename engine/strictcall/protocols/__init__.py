"""Each protocol is a pure translation to and from `strictcall.conversation`."""
