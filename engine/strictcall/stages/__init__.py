"""The steps from a conversation to a reply's events. `pipeline` names them in order."""
