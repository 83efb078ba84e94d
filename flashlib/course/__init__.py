"""Work on the notebooks as files: copying, exporting and marking them."""
