"""The `transformers` engine's server: the part of vLLM's API that Paddock uses.

`api` turns a request into a `generation`, and the `scheduler` advances all generations together,
one token a step, on a thread of its own.
"""
