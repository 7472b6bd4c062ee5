"""The SDK: starting runs, waiting for them, answering their approval requests and erasing them."""
