"""Read the logs of agents and gateways.

`files` finds them and reads their records, and a file for each format makes calls of those. `spool`
keeps each call once and sorts them into sessions, and `importing` hands those to the writer.
"""
