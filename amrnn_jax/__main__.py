"""`python -m amrnn_jax` is the `amrnn` command."""

from amrnn_jax.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
