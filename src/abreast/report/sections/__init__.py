"""The sections of a run's report: a file for each subject, with its tables and its charts."""
