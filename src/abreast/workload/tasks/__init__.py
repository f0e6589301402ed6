"""Graded tasks: questions in, prompts and rewards out.

`sources` finds the files, `table` splits each into rows, and `reading` makes questions of those.
`loading` digests and samples them as tasks, and `graders/` reward the replies.
"""
