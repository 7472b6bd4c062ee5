"""Running a chain's function in the worker: the activity `advance`, and the live coroutines that it moves forward."""
