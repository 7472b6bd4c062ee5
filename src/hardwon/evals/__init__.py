"""Running a data set through variants of a chain, and comparing them."""
