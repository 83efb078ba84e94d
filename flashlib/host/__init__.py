"""What machine this is, and how to make it ready. Nothing here needs any library to import."""
