"""The public functions, a module for each job. They look the integrations up and pass them down.

The command line is a thin shell over them.
"""
