"""Results to files: clouds, labels, tables and images, and the folder that holds them."""
