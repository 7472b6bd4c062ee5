"""The stores that can hold a journal: a folder or an S3 bucket."""
