"""The process in which jaxlib sees a user's HLO.

It imports nothing else from hlo_lab, so that any Python with jax can run it.
"""
