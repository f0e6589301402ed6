"""Say what a summary says: in the terminal, in Markdown, in HTML and to CI."""
