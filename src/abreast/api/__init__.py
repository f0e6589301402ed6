"""The public functions, one module for each job. The command line is a thin shell over them."""
