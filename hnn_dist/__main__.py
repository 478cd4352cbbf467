"""``python -m hnn_dist``: the command line, without an installed entry point."""

from hnn_dist.cli import main

if __name__ == "__main__":
    main()
