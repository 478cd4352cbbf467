"""Commands: options and files in, files and figures out."""
