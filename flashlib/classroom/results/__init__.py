"""`flashlib compare`: making results, saving them, and pooling those of many chips."""
