"""What can a recipe add? A kernel has only the options that it was built with."""
