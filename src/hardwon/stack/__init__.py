"""Installs, starts and stops local Temporal, Neo4j and the local model."""
