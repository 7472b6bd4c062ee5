"""Recording and restoring what a release stores. tests/fixtures/README.md describes the files."""
