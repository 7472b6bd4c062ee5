"""The SDK: starting runs, waiting for them, giving them input, retrying them and erasing them."""
