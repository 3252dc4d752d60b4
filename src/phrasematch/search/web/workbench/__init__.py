"""The pages of `phrasematch app`. They hold no logic of their own, and only call `Index`."""
