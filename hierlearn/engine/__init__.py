"""Evaluates PyTensor graphs and their gradients without compiling each one.

PyTensor needs seconds to compile a graph, which is far longer than most fits take. Here a
graph is lowered (`lowering`) to vector operations (`values`), scheduled (`program`), and run
by one Numba routine (`machine`) that is compiled once and kept on disk. `ascent` climbs such a
program, and the other files are the machine's parts.
"""
