"""One module a command, holding a click command of its own name. Nothing else registers it."""
