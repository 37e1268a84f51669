"""Arguments, progress and tables. Heavy imports wait until a command runs, so --help is instant."""
