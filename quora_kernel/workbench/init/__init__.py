"""`quora-kernel init`: from a competition's files to the settings that read and score them."""
