"""This package calls models. It builds requests, classifies errors and prices replies.

A call passes through these modules, in order:

request.py    builds a turn's request, and rebuilds it if it is too long or the model refuses native tools
endpoint.py   leaves out the parameters that the model refuses, and remembers them
backend.py    makes one request through pydantic-ai, which comments here call "the library"
http.py       sends the request with the right key and headers

"Responses" and "Chat Completions" are OpenAI's two APIs.
"""
