"""The table of commands. Each reads its inputs, calls the public API, and writes the results.

A command is a dataclass of options, whose docstring is its help. Its method ``run`` prints the
results, and it may have a ``forecast``, for a dry run. They are imported on use, to keep start-up
short.
"""

# name: (module:class, summary). A module is relative to this package. Two words make a subcommand.
COMMANDS: dict[str, tuple[str, str]] = {
    "demo": (".compare:DemoCommand", "Translate English to German on bundled data, offline."),
    "translate": (
        ".translate:TranslateCommand",
        "Induce a ranked dictionary from two sets of vectors.",
    ),
    "compare": (".compare:CompareCommand", "Run all four methods, and report precision and hubs."),
    "embed": (".embed:EmbedCommand", "Embed the text of several languages in one space (TI-LSA)."),
    "align": (".embed:AlignCommand", "Map ready vectors of several languages into one space."),
    "baseline": (
        ".embed:BaselineCommand",
        "Join ready vectors of two languages by CCA or projection.",
    ),
    "evaluate lexicon": (".evaluate:LexiconCommand", "Precision against a dictionary."),
    "evaluate hubness": (".evaluate:HubnessCommand", "The hubs in lists of neighbours."),
    "evaluate preference": (".evaluate:PreferenceCommand", "Whether equal preference holds."),
    "evaluate similarity": (".evaluate:SimilarityCommand", "Correlation with people's ratings."),
    "run": ("..run:RunCommand", "Run any command from a YAML config."),
    "lookup": (".lookup:LookupCommand", "Print the translations or neighbours of words."),
    "encode": (".spaces:EncodeCommand", "Turn lines of text into vectors of a space."),
    "fold": (".spaces:FoldCommand", "Add the new words of new text to a space."),
    "search": (".translate:SearchCommand", "Use a model on new sources or targets, or in reverse."),
    "diff": (".lookup:DiffCommand", "List the translations that changed between two runs."),
    "export": (".export:ExportCommand", "Write a model for FAISS, MUSE, gensim or a spreadsheet."),
    "keygen": (
        ".keygen:KeygenCommand",
        "Write TLS keys and Dask settings for a cluster of your own.",
    ),
    "fetch": (".data:FetchCommand", "Download the fastText vectors and MUSE dictionaries."),
    "bench gpu": (
        "hnn_dist.bench.gpu.command:GpuCommand",
        "Check and time every GPU path, on random data.",
    ),
    "bench scaling": (
        "hnn_dist.bench.scaling:ScalingCommand",
        "Measure how both engines scale with workers.",
    ),
    "generate": (".data:GenerateCommand", "Write two synthetic languages with known translations."),
}

GROUPS = {
    "bench": "Measure this hardware.",
    "evaluate": "Score a lexicon or a set of vectors.",
}
