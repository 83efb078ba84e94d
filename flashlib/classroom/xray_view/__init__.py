"""`xray`: what a Pallas kernel does at each step of its grid, and what holds it back."""
