"""Times numweft beside PyTorch, Triton and NumPy. Run it with `make bench`."""
