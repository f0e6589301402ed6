"""Files as people, spreadsheets and programs save them: compressed or not, in any usual encoding,
as text or as rows, on disk or on the Hugging Face Hub.
"""
