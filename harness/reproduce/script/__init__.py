"""The parts from which a reproduction's standalone script is put together.

They import only the standard library and, inside a function, their own engine.
"""
