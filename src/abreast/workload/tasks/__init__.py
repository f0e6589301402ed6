"""Graded tasks: questions in, prompts and rewards out.

`sources` finds the files, `table` splits each into rows, and `columns` tells their cells apart.
`row` makes a question of one, with `cells`, `options` and `conversations`; `reading` then settles
a file's answers, with `keys` and `decimals`.
`loading` digests and samples them as tasks, and `graders/` reward the replies.
"""
