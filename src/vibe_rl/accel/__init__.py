"""Every trick that makes a CPU or a GPU faster, each behind a plain function."""
