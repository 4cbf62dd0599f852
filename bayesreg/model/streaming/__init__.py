"""Tables larger than memory: each step is a pass over the partitions of a Dask DataFrame.

Dask itself is imported only when such a table arrives.
"""
