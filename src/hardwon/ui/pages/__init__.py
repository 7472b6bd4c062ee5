"""The dashboard's pages, one module each. `ui/app.py` has their routes."""
