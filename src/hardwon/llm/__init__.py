"""This package calls models. It builds requests, classifies errors and prices replies."""
