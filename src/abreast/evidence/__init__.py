"""The run folder: what is written into it, and how it is read back and checked.

A run only appends evidence here, and every figure is computed from it afterwards. Folders of older
formats are lifted in memory as they are read.
"""
