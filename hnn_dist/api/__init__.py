"""The functions and classes that :mod:`hnn_dist` exports."""
