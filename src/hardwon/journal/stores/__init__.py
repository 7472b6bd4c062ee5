"""The places where a journal can live: a folder or an S3 bucket."""
