"""The HTML page: its template, its style sheet, and the drawing of charts."""
