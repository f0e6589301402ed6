"""Bytes in, rows out: tables as people, spreadsheets and programs save them."""
