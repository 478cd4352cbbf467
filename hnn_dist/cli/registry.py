"""The table of commands.

A command is a module with an ``Options`` dataclass, whose docstring is its help, and a function
``run(options)`` that prints its results. It may have a ``forecast(options)``, for a dry run.
Modules are imported on use, to keep start-up short.
"""

# name: (module or module:member, summary). Two words make a subcommand.
COMMANDS: dict[str, tuple[str, str]] = {
    "demo": ("cli.commands.demo", "Translate English to German on bundled data, offline."),
    "translate": ("cli.commands.translate", "Induce a ranked dictionary from two sets of vectors."),
    "compare": ("cli.commands.compare", "Run all four methods, and report precision and hubs."),
    "embed": ("cli.commands.embed", "Embed the text of several languages in one space (TI-LSA)."),
    "align": ("cli.commands.align", "Map ready vectors of several languages into one space."),
    "baseline": (
        "cli.commands.baseline",
        "Join ready vectors of two languages by CCA or projection.",
    ),
    "evaluate lexicon": ("cli.commands.evaluate:LEXICON", "Precision against a dictionary."),
    "evaluate hubness": ("cli.commands.evaluate:HUBNESS", "The hubs in lists of neighbours."),
    "evaluate preference": ("cli.commands.evaluate:PREFERENCE", "Whether equal preference holds."),
    "evaluate similarity": (
        "cli.commands.evaluate:SIMILARITY",
        "Correlation with people's ratings.",
    ),
    "run": ("cli.run", "Run any command from a YAML config."),
    "lookup": ("cli.commands.lookup", "Print the translations or neighbours of words."),
    "encode": ("cli.commands.encode", "Turn lines of text into vectors of a space."),
    "fold": ("cli.commands.fold", "Add the new words of new text to a space."),
    "search": ("cli.commands.search", "Use a model on new sources or targets, or in reverse."),
    "diff": ("cli.commands.diff", "List the translations that changed between two runs."),
    "export": ("cli.commands.export", "Write a model for FAISS, MUSE, gensim or a spreadsheet."),
    "keygen": (
        "cli.commands.keygen",
        "Write TLS keys and Dask settings for a cluster of your own.",
    ),
    "fetch": ("cli.commands.fetch", "Download the fastText vectors and MUSE dictionaries."),
    "bench gpu": ("bench.gpu.command", "Check and time every GPU path, on random data."),
    "bench scaling": ("bench.scaling", "Measure how both engines scale with workers."),
    "generate": (
        "cli.commands.generate",
        "Write two synthetic languages with known translations.",
    ),
}

GROUPS = {
    "bench": "Measure this hardware.",
    "evaluate": "Score a lexicon or a set of vectors.",
}
