"""The record of runs in Neo4j."""
