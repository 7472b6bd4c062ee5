"""Stores and queries the record of runs in Neo4j. The Cypher queries are in `queries/`."""
