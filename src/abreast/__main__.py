"""`python -m abreast`."""

from abreast.cli import main

main()
