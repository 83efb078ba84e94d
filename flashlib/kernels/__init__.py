"""The back ends of `flashlib.attention`. docs/attention.md gives an order to read them in."""
