"""The commands and their options. Each imports its work when it is called, so that --help is quick."""
