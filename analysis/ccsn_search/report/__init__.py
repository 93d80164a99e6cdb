"""What a search shows its user: the text at the terminal and index.html."""
